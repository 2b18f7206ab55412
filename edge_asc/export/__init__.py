"""Exports an int8 model for other runtimes, with feature extraction inside the graph.

`mediapipe` and `micro` build the files for each runtime. Both take their TFLite graphs from
`graphs`, which writes them with `builder`, and check them against NumPy with `verification`.
`frontend`, `silence`, `network`, `scenes` and `sounds` each rebuild one stage of the runtime as
TFLite operators. `arena` and `headers` are for TFLite Micro alone.
"""
