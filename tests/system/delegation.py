"""Prints, as JSON, how XNNPACK partitions a model on this processor.

Usage: python tests/system/delegation.py [MODEL.tflite]
"""

import json
import sys
from collections import Counter

from ai_edge_litert.interpreter import Interpreter

from edge_asc.model.container import BUNDLED_MODEL


def describe_delegation(model_path):
    """Return the number of XNNPACK partitions, and a count of each operator outside them."""
    interpreter = Interpreter(model_path=str(model_path), num_threads=1)
    interpreter.allocate_tensors()

    # The list has every original operator, followed by the delegate's nodes. So the last producer
    # of a tensor is the one that runs, and a traversal back from the outputs visits all that run.
    producer_by_tensor = {}
    for operator in interpreter._get_ops_details():
        for tensor_index in operator["outputs"]:
            producer_by_tensor[tensor_index] = operator

    executed_name_by_index = {}
    pending_tensors = [output["index"] for output in interpreter.get_output_details()]
    while pending_tensors:
        operator = producer_by_tensor.get(pending_tensors.pop())
        if operator and operator["index"] not in executed_name_by_index:
            executed_name_by_index[operator["index"]] = operator["op_name"]
            pending_tensors.extend(operator["inputs"])

    count_by_name = Counter(executed_name_by_index.values())
    partition_count = count_by_name.pop("DELEGATE", 0)
    return {"xnnpack_partitions": partition_count, "undelegated": dict(count_by_name)}


if __name__ == "__main__":
    print(json.dumps(describe_delegation(sys.argv[1] if len(sys.argv) > 1 else BUNDLED_MODEL)))
