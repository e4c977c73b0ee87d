"""Writes small_cnn.onnx, the model of `make demo`.

It has the kinds of layer that real image classifiers have, with random weights.
"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
small_cnn (float[1, 3, 112, 112] image) => (float[1, 10] probabilities) {
    stem = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(image, stem_w, stem_b)
    stem_out = Relu(stem)

    first = Conv<pads = [1, 1, 1, 1]>(stem_out, first_w, first_b)
    first_out = Relu(first)
    second = Conv<pads = [1, 1, 1, 1]>(first_out, second_w, second_b)
    residual = Add(second, stem_out)
    residual_out = Relu(residual)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(residual_out)

    expand = Conv(pooled, expand_w, expand_b)
    expand_out = HardSwish(expand)
    depthwise = Conv<group = 192, pads = [1, 1, 1, 1]>(expand_out, depthwise_w, depthwise_b)
    depthwise_out = HardSwish(depthwise)
    project = Conv(depthwise_out, project_w, project_b)

    mean = GlobalAveragePool(project)
    features = Flatten(mean)
    logits = Gemm<transB = 1>(features, classify_w, classify_b)
    probabilities = Softmax(logits)
}
"""

WEIGHTS = {
    "stem": (32, 3, 3, 3),
    "first": (32, 32, 3, 3),
    "second": (32, 32, 3, 3),
    "expand": (192, 32, 1, 1),
    "depthwise": (192, 1, 3, 3),
    "project": (64, 192, 1, 1),
    "classify": (10, 64),
}


def main() -> None:
    model = onnx.parser.parse_model(NETWORK)
    random = np.random.default_rng(0)
    for layer, shape in WEIGHTS.items():
        weight = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        bias = random.normal(0, 0.1, shape[0])
        for name, values in ((f"{layer}_w", weight), (f"{layer}_b", bias)):
            tensor = onnx.numpy_helper.from_array(values.astype(np.float32), name)
            model.graph.initializer.append(tensor)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name("small_cnn.onnx"))


if __name__ == "__main__":
    main()
