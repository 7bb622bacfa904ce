"""The sizes of a model's loaded modules, as one rank holds them.

A module's kind is told by its attributes, which vLLM, SGLang and PyTorch largely share. It does not import torch.
"""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pping_cupti.plugins import weights
from pping_cupti.plugins.annotations import Annotator

Fields = dict[str, Any]

#: These parts of a model do not run on the tokens of a step.
_TOWER = re.compile(r"vis(ual|ion)|audio|image|video|speech|multi_?modal|mm_projector|^mlp1$")
_ACTIVATION = re.compile(r"silu|situ|gelu|relu|swiglu|xielu|mish", re.IGNORECASE)
_ROUTER = re.compile(r"(Gate|Router)$")
_TYPE_BYTES = {"fp32": 4, "fp64": 8}


class Serving(NamedTuple):
    """What only the engine knows of its model."""

    activation_type: str | None
    computes_logits: bool
    #: Attention and state-space layers, by the `id` of the module that runs them.
    cache_layers: Mapping[int, list[Fields]]
    #: How many rows a module gets for each token of this rank's step.
    rows_per_token: Callable[[Any], float]


def size(holder: Any, *names: str) -> int:
    """The first of the attributes that is a positive integer, or zero."""
    values = (getattr(holder, name, None) for name in names)
    return next((value for value in values if type(value) is int and value > 0), 0)


def describe(model: Any, serving: Serving | None = None) -> list[Fields]:
    """Layers that are alike share an entry. Only where the layers of one name differ do entries list their numbers."""
    alike = defaultdict[tuple[str, str], list[int | None]](list)
    for path, fields in _Model(model, serving).modules():
        pattern, layer = _fold(path)
        alike[pattern, json.dumps(fields)].append(layer)
    variants = Counter(pattern for pattern, _ in alike)
    groups = []
    for (pattern, text), layers in alike.items():
        listed = sorted({layer for layer in layers if layer is not None}) if variants[pattern] > 1 else []
        groups.append(
            {"path": pattern, "count": len(layers)} | ({"layers": listed} if listed else {}) | json.loads(text)
        )
    return groups


def state_model(annotator: Annotator, model_config: Any, tensor: int, pipeline: int, prefill_context: int) -> None:
    """`model_config` is vLLM's or SGLang's. The numbers are those of the ranks in each kind of parallelism."""
    name = getattr(model_config, "model", None) or getattr(model_config, "model_path", "")
    fields = {"name": str(name)[-300:], "tensor_parallel": tensor, "pipeline_parallel": pipeline}
    if getattr(model_config, "is_encoder_decoder", False):
        fields["unsupported"] = "it has an encoder and a decoder, and steps count only the decoder's tokens"
    elif prefill_context > 1:
        fields["unsupported"] = "its prefill is context-parallel"
    annotator.send({"model": fields})


def send(annotator: Annotator, label: str, groups: list[Fields]) -> None:
    def part(rows: slice) -> Fields:
        return {"modules": {"model": label, "first": rows.start, "groups": groups[rows]}}

    annotator.send_rows(part, 0, len(groups))


def _fold(path: str) -> tuple[str, int | None]:
    """The path with `*` for its first number and for an expert's, and that first number."""
    words, layer = path.split("."), None
    for at, word in enumerate(words):
        if word.isdecimal() and (layer is None or words[at - 1] == "experts"):
            words[at], layer = "*", int(word) if layer is None else layer
    return ".".join(words), layer


def _parent(path: str) -> str:
    return path.rpartition(".")[0]


class _Model:
    def __init__(self, model: Any, serving: Serving | None) -> None:
        towers = tuple(f"{name}." for name in vars(model).get("_tower_model_names", ()))
        self._serving = serving
        self._named: dict[str, Any] = {
            path: module
            for path, module in model.named_modules()
            if not f"{path}.".startswith(towers) and not any(map(_TOWER.search, path.split(".")[:2]))
        }
        held = (value for module in self._named.values() for value in weights.parameters(module).values())
        types = Counter(filter(None, (weights.wide_type(value.dtype) for value in held)))
        self._activation_type = (serving and serving.activation_type) or max(
            types, key=types.__getitem__, default="bf16"
        )
        #: The entries of each module's children that are products or attention.
        self._siblings = defaultdict[str, list[Fields]](list)
        self._hidden = 0

    def modules(self) -> list[tuple[str, Fields]]:
        """Element-wise modules come last, because their widths follow from those of their neighbours."""
        found: list[tuple[str, Fields]] = []
        for path, module in self._named.items():
            found += self._with_weights_or_cache(path, module)
        found += self._tied_output(found)
        for path, fields in found:
            self._siblings[_parent(path)].append(fields)
        inputs = Counter(fields["inputs"] for _, fields in found if fields["kind"] == "product")
        self._hidden = max(inputs, key=inputs.__getitem__, default=0)
        for path, fields in found:
            if fields["kind"] == "state":
                # It reads and writes at least what its output projection takes.
                nearby = self._products(path) or self._products(_parent(path))
                fields["width"] = nearby[-1]["inputs"] if nearby else 0

        # Layers may share a module without weights, which then has several paths.
        all_paths = defaultdict[int, list[str]](list)
        for path, module in self._named.items():
            for name, child in vars(module).get("_modules", {}).items():
                all_paths[id(child)].append(f"{path}.{name}".lstrip("."))
        known = {path for path, _ in found}
        for path, module in self._named.items():
            if path in known or self._is_left_out(path, module):
                continue
            own = weights.parameters(module)
            counts = {"parameters": sum(value.numel() for value in own.values())}
            counts["weight_bytes"] = weights.parameter_bytes(module)
            widths = {(_fold(use)[1], self._elementwise(use, module)) for use in all_paths[id(module)]}
            if len({pair for _, pair in widths}) == 1 and (pair := next(iter(widths))[1]):
                calls = {"calls": len(widths)} if len(widths) > 1 else {}
                found.append((path, {"kind": "elementwise", "inputs": pair[0], "outputs": pair[1]} | calls | counts))
            elif own:
                found.append((path, {"kind": "unknown"} | counts))
        value_bytes = _TYPE_BYTES.get(self._activation_type, 2)
        return [(path, {"arithmetic": self._activation_type, "value_bytes": value_bytes} | own) for path, own in found]

    def _is_left_out(self, path: str, module: Any) -> bool:
        """Whether its weights are counted elsewhere, or never read."""
        return path.endswith(".routed_experts") and bool(_experts(module)) or _is_output(path, module)

    def _with_weights_or_cache(self, path: str, module: Any) -> list[tuple[str, Fields]]:
        if self._serving and (layers := self._serving.cache_layers.get(id(module))):
            # Any parameters of latent attention are rearranged copies of a projection that is counted already.
            own = weights.parameters(module).values()
            state = {"parameters": sum(value.numel() for value in own), "weight_bytes": weights.parameter_bytes(module)}
            return [(path, dict(fields) | (state if fields["kind"] == "state" else {})) for fields in layers]
        if ".experts.*." in f".{_fold(path)[0]}.":
            # One expert of a list gets a part of the tokens that is not known.
            return []
        if _is_output(path, module):
            if self._serving and not self._serving.computes_logits:
                return []
            return [(path, self._matrix(module, fields | {"is_output": True})) for fields in _product(module)]
        if width := size(module, "embedding_dim") * bool(size(module, "num_embeddings")):
            return [(path, {"kind": "embedding", "width": width})]
        # vLLM's runner of experts launches some of their kernels itself.
        runner = _parent(path) if path.endswith(".routed_experts") else path
        experts = [(runner, self._matrix(module, fields)) for fields in _experts(module)]
        products = [(path, self._matrix(module, fields)) for fields in _product(module)]
        # A wrapper, as for LoRA, has the sizes of its layer but no weights.
        return [(own_path, fields) for own_path, fields in experts or products if fields["weight_bytes"]]

    def _matrix(self, module: Any, fields: Fields) -> Fields:
        rows = self._serving.rows_per_token(module) if self._serving else 1
        arithmetic = weights.arithmetic(module, self._activation_type)
        weight_bytes, weight = weights.matrix_bytes(module), weights.parameters(module).get("weight")
        if weight is not None and not weight.numel() and fields["kind"] == "product":
            # The engine has handed the weight to a library, and has emptied the parameter.
            weight_bytes = max(weight_bytes, fields["inputs"] * fields["outputs"] * weight.element_size())
        fields = fields | {"weight_bytes": weight_bytes, "arithmetic": arithmetic}
        return fields if rows == 1 else fields | {"rows_per_token": rows}

    def _tied_output(self, found: list[tuple[str, Fields]]) -> list[tuple[str, Fields]]:
        """Some models have no output layer of their own, and multiply with their first embedding table."""
        if not self._serving or not self._serving.computes_logits or any("is_output" in own for _, own in found):
            return []
        tables = [(path, self._named[path]) for path, fields in found if fields["kind"] == "embedding"][:1]
        return [
            (path, self._matrix(table, own | {"is_output": True})) for path, table in tables for own in _product(table)
        ]

    def _products(self, parent: str) -> list[Fields]:
        return [fields for fields in self._siblings.get(parent, ()) if fields["kind"] == "product"]

    def _elementwise(self, path: str, module: Any) -> tuple[int, int] | None:
        """How many values it reads and writes for a token."""
        name, parent = type(module).__name__, _parent(path)
        attention = next((fields for fields in self._siblings.get(parent, ()) if fields.get("kv_heads")), None)
        if "Norm" in name and not re.search("Batch|Group|Instance", name):
            shape = tuple(getattr(weights.parameters(module).get("weight"), "shape", ()))
            width = math.prod(shape) if shape else size(module, "hidden_size")
            # The norms of queries and keys have one head's weights, and use them for each head.
            if attention and re.match(r"(q|query|k|key)_", own := path.rpartition(".")[2]):
                total = attention["heads" if own[0] == "q" else "kv_heads"] * attention["key_size"]
                return (total, total) if width in (total, attention["key_size"]) else None
            is_whole = width == self._hidden or any(width == fields["inputs"] for fields in self._products(parent))
            return (width, width) if width and is_whole else None
        if attention and (rotated := size(module, "rotary_dim")):
            width = (attention["heads"] + attention["kv_heads"]) * rotated
            return width, width
        if _ACTIVATION.search(name) and not vars(module).get("_modules"):
            # It lies between a product that gives its inputs and one that takes its outputs.
            factor, products = 1 + ("Mul" in name), self._products(parent) or self._products(_parent(parent))
            widths = [
                own["inputs"] for own in products if any(o["outputs"] == factor * own["inputs"] for o in products)
            ]
            widths = [width for width in widths if width != self._hidden] or widths
            return (factor * widths[0], widths[0]) if len(set(widths)) == 1 else None
        return None


def _is_output(path: str, module: Any) -> bool:
    is_head = path.rpartition(".")[2] == "lm_head" or any(
        own.__name__ == "ParallelLMHead" for own in type(module).__mro__
    )
    return is_head and bool(_product(module))


def _product(module: Any) -> list[Fields]:
    """One entry if the module multiplies each row with one matrix. The sizes are logical ones, whatever is packed."""
    if table_width := size(module, "embedding_dim"):
        inputs, outputs = table_width, size(module, "num_embeddings_per_partition", "num_embeddings")
        parameters = inputs * size(module, "org_vocab_size", "num_embeddings")
    elif size(module, "input_size") and hasattr(module, "quant_method"):
        inputs = size(module, "input_size_per_partition", "input_size")
        outputs = sum(getattr(module, "output_partition_sizes", ())) or size(module, "output_size")
        parameters = module.input_size * size(module, "output_size")
        if (copies := size(module, "num_kv_head_replicas")) > 1:
            # With more ranks than heads of keys, `output_size` counts each of those heads several times.
            head_pair = size(module, "head_size") + size(module, "v_head_size", "head_size")
            parameters -= inputs * head_pair * size(module, "total_num_kv_heads") * (copies - 1)
    else:
        shape = tuple(getattr(weights.parameters(module).get("weight"), "shape", ()))
        is_router = len(shape) == 2 and _ROUTER.search(type(module).__name__)
        outputs, inputs = (
            shape if is_router else (size(module, "out_features", "nf"), size(module, "in_features", "nx"))
        )
        parameters = inputs * outputs
    return [{"kind": "product", "inputs": inputs, "outputs": outputs, "parameters": parameters}] * bool(
        inputs * outputs
    )


def _experts(module: Any) -> list[Fields]:
    """One entry if the module holds the routed experts of a layer."""
    chosen, total = size(module, "top_k", "topk"), size(module, "global_num_experts", "num_experts")
    config = getattr(module, "moe_config", None)
    hidden = size(config, "hidden_dim_unpadded") or size(module, "hidden_size_unpadded", "hidden_size")
    width = size(config, "intermediate_size_per_partition_unpadded")
    width = width or size(module, "intermediate_size_per_partition", "intermediate_size")
    # The block around the experts may have the same sizes.
    if not (chosen and total and hidden and width) or not weights.matrix_bytes(module):
        return []
    if not (hasattr(module, "quant_method") or type(module).__name__.endswith("Experts")):
        return []
    is_gated = getattr(config, "is_act_and_mul", getattr(getattr(module, "moe_runner_config", None), "is_gated", True))
    whole_width = size(config, "intermediate_size") or width * (
        size(config, "tp_size") or size(module, "moe_tp_size") or 1
    )
    distinct = size(config, "num_logical_experts") or size(module, "num_logical_experts") or total
    return [
        {
            "kind": "experts",
            "experts": total,
            "local": size(module, "local_num_experts", "num_local_experts") or total // (size(module, "ep_size") or 1),
            "chosen": chosen,
            "hidden": hidden,
            "width": width,
            "is_gated": bool(is_gated),
            "parameters": distinct * (3 if is_gated else 2) * hidden * whole_width,
        }
    ]
