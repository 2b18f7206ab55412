# Builds the example for this computer, with TensorFlow Lite Micro's reference kernels.
#
#   make TFLITE_MICRO=path/to/tflite-micro MODEL=path/to/export

TFLITE_MICRO ?= tflite-micro
FLATBUFFERS ?= $(TFLITE_MICRO)/third_party/flatbuffers
# The directory that `edge-asc export --for micro` wrote.
MODEL ?= board
# The program goes in BUILD. The library does not depend on the model, so builds can share it.
BUILD ?= build
LIBRARY_BUILD ?= $(BUILD)/library

CXXFLAGS ?= -O1
MICRO_FLAGS := -std=c++17 -ffunction-sections -fdata-sections \
	-DTF_LITE_STATIC_MEMORY -DTF_LITE_DISABLE_X86_NEON \
	-isystem $(TFLITE_MICRO) -isystem $(FLATBUFFERS)/include
MICRO := $(TFLITE_MICRO)/tensorflow/lite/micro

# The kernels of every operator that an export can contain.
KERNELS := activations add cast concatenation conv cumsum depthwise_conv dequantize div \
	elementwise floor_mod fully_connected gather kernel_util l2norm logistic maximum_minimum mul \
	pad pooling quantize reduce reshape softmax sub transpose
SOURCE_PATTERNS := micro_*.cc flatbuffer_*.cc memory_helpers.cc debug_log.cc \
	arena_allocator/*.cc memory_planner/*_memory_planner.cc kernels/internal/*.cc \
	$(KERNELS:%=kernels/%.cc) $(KERNELS:%=kernels/%_common.cc)
SOURCES := $(filter-out %_test.cc,$(wildcard $(SOURCE_PATTERNS:%=$(MICRO)/%)))
OBJECTS := $(SOURCES:$(MICRO)/%.cc=$(LIBRARY_BUILD)/%.o)
ifeq ($(SOURCES),)
$(error $(MICRO) has no sources: set TFLITE_MICRO to the root of TensorFlow Lite Micro)
endif

.PHONY: all library
all: $(BUILD)/classify_pcm
library: $(OBJECTS)

$(BUILD)/%: %.cc stream_classifier.h $(MODEL)/edge_asc_model.h $(OBJECTS)
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(MICRO_FLAGS) -Wall -Wextra -I . -I $(MODEL) $< \
		$(OBJECTS) -Wl,--gc-sections -o $@

$(LIBRARY_BUILD)/%.o: $(MICRO)/%.cc
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(MICRO_FLAGS) -c $< -o $@
