"""BERT and RoBERTa encoders on ONNX Runtime with 8-bit integer matrix products, built from safetensors weights.

Each text runs alone and unpadded, so its output depends neither on other texts nor on the thread count.
"""

import json
import os
from pathlib import Path

import ml_dtypes  # noqa: F401  It registers bfloat16 with numpy, for safetensors.
import numpy as np
import onnx
import safetensors.numpy
import tokenizers
from onnx import helper, numpy_helper

# By default ONNX Runtime stores a device id and uploads events to Microsoft. It reads this when it initializes.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

_MAX_QUANTIZED_WEIGHT = 64
"""Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, which saturates for larger weights."""
_CONTRIB_OPERATORS = ("DynamicQuantizeMatMul", "MultiHeadAttention")


class _GraphBuilder:
    """Builds the encoder layers. A hidden state is a pair of a normalized tensor and the name of its LayerNorm.

    The scale and bias of a LayerNorm cause the outliers that ruin quantization, so they are folded into the weights.
    """

    def __init__(self, weights: dict[str, np.ndarray], head_count: int, epsilon: float) -> None:
        self._weights, self._head_count, self._epsilon = weights, head_count, epsilon
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: float) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.initializers.append(numpy_helper.from_array(value, value := f"constant{len(self.initializers)}"))
            names.append(value)
        domain = "com.microsoft" if operator in _CONTRIB_OPERATORS else ""
        node = helper.make_node(operator, names, [f"node{len(self.nodes)}"], domain=domain)
        node.attribute.extend(helper.make_attribute(*item) for item in sorted(attributes.items()))
        self.nodes.append(node)
        return node.output[0]

    def _get_parameters(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._weights[f"{name}.weight"].astype(np.float32), self._weights[f"{name}.bias"].astype(np.float32)

    def add_linear(self, name: str, tensor: str, norm: str | None = None) -> str:
        weight, bias = self._get_parameters(name)
        if norm:
            scale, shift = self._get_parameters(norm)
            weight, bias = weight * scale, bias + (weight * shift).sum(axis=1)
        steps = np.maximum(np.abs(weight).max(axis=1), 1e-12) / _MAX_QUANTIZED_WEIGHT
        return self.add_node(
            "DynamicQuantizeMatMul", tensor, np.rint(weight.T / steps).astype(np.int8), steps, "", bias
        )

    def add_norm(self, tensor: str, norm: str) -> tuple[str, str]:
        ones = np.ones(len(self._weights[f"{norm}.bias"]), np.float32)
        return self.add_node("LayerNormalization", tensor, ones, epsilon=self._epsilon), norm

    def add_affine(self, tensor: str, norm: str) -> str:
        scale, shift = self._get_parameters(norm)
        return self.add_node("Add", self.add_node("Mul", tensor, scale), shift)

    def add_layer(self, name: str, state: tuple[str, str], first_token_only: bool) -> tuple[str, str]:
        keys, values = (self.add_linear(f"{name}.attention.self.{role}", *state) for role in ("key", "value"))
        if first_token_only:
            state = self.add_node("Gather", state[0], np.array([0]), axis=1), state[1]
        queries = self.add_linear(f"{name}.attention.self.query", *state)
        attended = self.add_node("MultiHeadAttention", queries, keys, values, num_heads=self._head_count)
        total = self.add_node(
            "Add", self.add_linear(f"{name}.attention.output.dense", attended), self.add_affine(*state)
        )
        state = self.add_norm(total, f"{name}.attention.output.LayerNorm")
        expanded = self.add_node("Gelu", self.add_linear(f"{name}.intermediate.dense", *state))
        total = self.add_node("Add", self.add_linear(f"{name}.output.dense", expanded), self.add_affine(*state))
        return self.add_norm(total, f"{name}.output.LayerNorm")


class Transformer:
    """An encoder whose methods several threads may call at once. Each call runs on the calling thread."""

    def __init__(self, directory: Path, max_tokens: int, mean_pooling: bool = False) -> None:
        """Load the model in `directory`, which truncates its input to `max_tokens`.

        The output is the mean over the tokens if `mean_pooling`, and else the state of the first token.
        """
        config = json.loads((directory / "config.json").read_bytes())
        tensors = safetensors.numpy.load_file(directory / "model.safetensors")
        self.weights = {key.removeprefix("bert.").removeprefix("roberta."): value for key, value in tensors.items()}
        first_position = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
        self._positions = self.weights["embeddings.position_embeddings.weight"][first_position:].astype(np.float32)
        self._types = self.weights["embeddings.token_type_embeddings.weight"].astype(np.float32)
        self.tokenizer = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(min(max_tokens, len(self._positions)))

        builder = _GraphBuilder(self.weights, config["num_attention_heads"], config["layer_norm_eps"])
        state, layer_count = builder.add_norm("input", "embeddings.LayerNorm"), config["num_hidden_layers"]
        for index in range(layer_count):
            state = builder.add_layer(f"encoder.layer.{index}", state, index == layer_count - 1 and not mean_pooling)
        inputs, outputs = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, None, config["hidden_size"]])]
            for name in ("input", builder.add_affine(*state))
        ]
        model = helper.make_model(
            helper.make_graph(builder.nodes, "encoder", inputs, outputs, builder.initializers),
            opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self.weights = {key: value for key, value in self.weights.items() if not key.startswith("encoder.")}

    def encode(self, text: str, second_text: str | None = None) -> np.ndarray:
        """Return the pooled state, of shape [hidden_size], of `text` or of its pair with `second_text`."""
        tokens = self.tokenizer.encode(text, second_text)
        states = self.weights["embeddings.word_embeddings.weight"][tokens.ids].astype(np.float32)
        states += self._positions[: len(states)] + self._types[tokens.type_ids]
        return self._session.run(None, {"input": states[None]})[0][0].mean(axis=0)
