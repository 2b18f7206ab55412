"""Post-training quantization of a float ONNX model to a full-integer TFLite model.

`run.quantize_run` is the entry point. It converts the graph in a subprocess (`worker`, `convert`,
`operations`, `flatbuffer`), measures the quantization loss (`comparison`, `held_out`) and returns
a report (`report`).
"""
