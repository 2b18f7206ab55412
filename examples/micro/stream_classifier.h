// Turns blocks of 16-bit PCM into a scene and sounds, with TensorFlow Lite Micro.
//
// It needs edge_asc_model.h, which `edge-asc export --for micro` writes. It allocates nothing on
// the heap: an instance holds the arena and every buffer, so make it static.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "edge_asc_model.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

namespace edge_asc {

// The result after one segment.
struct Decision {
  // A label, "uncertain" or "silence".
  const char* scene;
  // Averaged over the latest five segments, in the order of edge_asc_labels.
  std::array<float, EDGE_ASC_SCENES> scene_probabilities;
  // Of the latest segment. The label of sound i is edge_asc_labels[EDGE_ASC_SCENES + i].
  std::array<float, EDGE_ASC_SOUNDS> sound_probabilities;
  // Whether each sound reaches its threshold. A lasting sound is first averaged over time.
  std::array<bool, EDGE_ASC_SOUNDS> is_sound_detected;
};

class StreamClassifier {
 public:
  static constexpr int kAveragedSegmentCount = 5;

  // Call this once, before Feed. Returns false if an operator is missing or the arena is too small.
  bool Initialize() {
    return EDGE_ASC_ADD_OPERATORS(resolver_) && frame_graph_.AllocateTensors() == kTfLiteOk &&
           segment_graph_.AllocateTensors() == kTfLiteOk;
  }

  // Appends any number of mono samples at EDGE_ASC_SAMPLE_RATE, and calls
  // on_decision(const Decision&) for each segment that they complete. Returns false if a graph
  // fails. The call that completes a segment runs the network, so never make it in an interrupt.
  template <typename Callback>
  bool Feed(const int16_t* samples, size_t sample_count, Callback on_decision) {
    for (size_t index = 0; index < sample_count; index++) {
      window_[window_size_++] = samples[index];
      if (window_size_ < EDGE_ASC_FRAME_SAMPLES) continue;
      if (!AppendFrame()) return false;
      if (frame_count_ < EDGE_ASC_SEGMENT_FRAMES) continue;
      if (!ScoreSegment()) return false;
      on_decision(MakeDecision());
    }
    return true;
  }

  size_t GetUsedArenaBytes() const { return allocator_->used_bytes(); }

 private:
  // The inputs and outputs of the segment graph.
  enum { kLogMelInput, kPreviousFeaturesInput };
  enum { kScoresOutput, kFeaturesOutput, kSceneOutput };

  static constexpr int kPaddingSamples = EDGE_ASC_FRAME_SAMPLES / 2;
  static constexpr float kFullScale = 32768;

  // Converts the full window to a frame of log-mel, and advances the window by one hop.
  bool AppendFrame() {
    if (is_first_frame_) {
      // As in training, the first frame is centred on the first sample, by reflection.
      for (int index = 0; index < kPaddingSamples; index++) {
        window_[index] = window_[std::min(2 * kPaddingSamples - index, EDGE_ASC_FRAME_SAMPLES - 1)];
      }
      is_first_frame_ = false;
    }
    float* input = frame_graph_.input(0)->data.f;
    for (int index = 0; index < EDGE_ASC_FRAME_SAMPLES; index++) {
      input[index] = window_[index] / kFullScale;
    }
    if (frame_graph_.Invoke() != kTfLiteOk) return false;

    const float* log_mel = frame_graph_.output(0)->data.f;
    for (int band = 0; band < EDGE_ASC_BANDS; band++) {
      const float steps = std::round(log_mel[band] * EDGE_ASC_FRAME_SCALE);
      frames_[frame_count_][band] = std::clamp<float>(steps, INT16_MIN, INT16_MAX);
    }
    frame_count_++;
    std::copy(window_.begin() + EDGE_ASC_HOP_SAMPLES, window_.end(), window_.begin());
    window_size_ -= EDGE_ASC_HOP_SAMPLES;
    return true;
  }

  // Runs the segment graph on the full frame buffer, and adds its results to the histories.
  bool ScoreSegment() {
    float* log_mel = segment_graph_.input(kLogMelInput)->data.f;
    for (const auto& frame : frames_) {
      for (const int16_t steps : frame) *log_mel++ = steps / EDGE_ASC_FRAME_SCALE;
    }
    frame_count_ = 0;
    float* previous_features = segment_graph_.input(kPreviousFeaturesInput)->data.f;
    for (int index = 0; index < EDGE_ASC_FEATURES; index++) {
      previous_features[index] = 0;
      for (const auto& features : feature_history_) previous_features[index] += features[index];
    }
    if (segment_graph_.Invoke() != kTfLiteOk) return false;

    PushHistory(feature_history_, segment_graph_.output(kFeaturesOutput)->data.f);
    PushHistory(sound_history_, segment_graph_.output(kScoresOutput)->data.f + EDGE_ASC_SCENES);
    sound_history_size_ = std::min(sound_history_size_ + 1, EDGE_ASC_MAX_MEAN_SEGMENTS);
    return true;
  }

  // Inserts a row at the front of a history, and drops the oldest.
  template <typename History>
  static void PushHistory(History& history, const float* row) {
    std::rotate(history.begin(), history.end() - 1, history.end());
    std::copy_n(row, history[0].size(), history[0].begin());
  }

  // The graphs share their activations' memory, so this must run before the next frame does.
  Decision MakeDecision() {
    Decision decision{};
    const float* scene = segment_graph_.output(kSceneOutput)->data.f;
    std::copy_n(scene, EDGE_ASC_SCENES, decision.scene_probabilities.begin());
    const auto best_index = std::max_element(scene, scene + EDGE_ASC_SCENES) - scene;
    const bool is_silent = feature_history_[0].back() == 0;
    const bool is_unfamiliar = EDGE_ASC_HAS_UNCERTAIN && scene[EDGE_ASC_SCENES] > 0.5f;
    if (is_silent) {
      decision.scene = "silence";
    } else if (is_unfamiliar || scene[best_index] < edge_asc_thresholds[best_index]) {
      decision.scene = "uncertain";
    } else {
      decision.scene = edge_asc_labels[best_index];
    }

    decision.sound_probabilities = sound_history_[0];
    for (int sound = 0; sound < EDGE_ASC_SOUNDS; sound++) {
      const int label_index = EDGE_ASC_SCENES + sound;
      const int segment_count = std::min(edge_asc_mean_segments[label_index], sound_history_size_);
      float total = 0;
      for (int age = 0; age < segment_count; age++) total += sound_history_[age][sound];
      decision.is_sound_detected[sound] = total >= edge_asc_thresholds[label_index] * segment_count;
    }
    return decision;
  }

  // One allocator serves both interpreters, so their activations overlap in the arena.
  alignas(16) uint8_t arena_[EDGE_ASC_ARENA_BYTES];
  tflite::MicroAllocator* allocator_ = tflite::MicroAllocator::Create(arena_, sizeof arena_);
  tflite::MicroMutableOpResolver<EDGE_ASC_OPERATORS> resolver_;
  tflite::MicroInterpreter frame_graph_{tflite::GetModel(edge_asc_frame), resolver_, allocator_};
  tflite::MicroInterpreter segment_graph_{tflite::GetModel(edge_asc_segment), resolver_,
                                          allocator_};

  std::array<int16_t, EDGE_ASC_FRAME_SAMPLES> window_{};
  int window_size_ = kPaddingSamples;
  bool is_first_frame_ = true;

  int16_t frames_[EDGE_ASC_SEGMENT_FRAMES][EDGE_ASC_BANDS]{};
  int frame_count_ = 0;

  // Newest first. The features of digital silence are all 0, so they do not count in the average.
  std::array<std::array<float, EDGE_ASC_FEATURES>, kAveragedSegmentCount - 1> feature_history_{};
  std::array<std::array<float, EDGE_ASC_SOUNDS>, EDGE_ASC_MAX_MEAN_SEGMENTS> sound_history_{};
  int sound_history_size_ = 0;
};

}  // namespace edge_asc
