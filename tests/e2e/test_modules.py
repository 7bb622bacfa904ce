"""The torch module of each launch, and a kernel's main call site. tests/engine does the same with real PyTorch."""

import json
from collections import Counter

import pytest
from harness import PROGRAMS, ROOT, kernels
from recordings import recording

MODES = ["both", "sample", "trace"]
SHIM = {"PYTHONPATH": f"{PROGRAMS}:{ROOT / 'shim'}"}
MODEL = """
import pping_cupti
from layers import Module
class Linear(Module):
    def forward(self, times=1):
        saxpy(times)
class Block(Module):
    def forward(self):
        self.up()
        scale()
        self.down(2)
class Net(Module):
    def forward(self):
        for block in self.blocks._modules.values():
            block()
        self.head(5)
def make():
    return Net(blocks=Module(**{str(n): Block(up=Linear(), down=Linear()) for n in range(3)}), head=Linear())
net = make()
pping_cupti.name_modules(net)
"""


def launches_by_path(kernel):
    counts = Counter()
    for site in kernel["call_sites"]:
        counts[site["module_path"]] += site["launches"]
    return counts


@pytest.mark.parametrize("mode", MODES)
def test_each_layer_has_its_own_launches_directly_and_in_a_graph(pping, mode):
    body = MODEL + "net()\nwith gpu.capture() as graph:\n    net()\ngraph.instantiate()(9)\nreduce()"
    found = kernels(pping.run(body, "--mode", mode, env=SHIM))
    layers = {f"blocks.{n}.{name}": launches for n in range(3) for name, launches in [("up", 10), ("down", 20)]}
    assert launches_by_path(found["saxpy"]) == layers | {"head": 50}
    assert launches_by_path(found["scale"]) == {f"blocks.{n}": 10 for n in range(3)}
    assert launches_by_path(found["reduce"]) == {None: 1}

    groups = pping.report("--by", "module")["groups"]
    assert {(group["label"], group["detail"]): group["launches"] for group in groups} == {
        ("blocks.*.down", "Linear"): 60,
        ("head", "Linear"): 50,
        ("blocks.*.up", "Linear"): 30,
        ("blocks.*", "Block"): 30,
        ("(outside any module)", None): 1,
    }
    # The head's stack has the most launches, but the three `down` layers have more together.
    main = found["saxpy"]["main_call_site"]
    assert (main["module"], main["launches"], main["others"]) == ("blocks.*.down", 60, 2)
    assert found["saxpy"]["call_sites"][0]["module_path"] == "blocks.0.down"
    assert "blocks.*.down +2 more" in pping("report", "capture").stdout


def test_a_function_that_is_only_given_the_model_is_no_part_of_it(pping):
    report = pping.run(MODEL + "def train_step(model):\n    model()\n    reduce()\ntrain_step(net)", env=SHIM)
    assert launches_by_path(kernels(report)["reduce"]) == {None: 1}
    assert None not in launches_by_path(kernels(report)["saxpy"])


def test_a_model_that_was_wrapped_for_a_moment_has_no_paths_of_the_wrapper(pping):
    report = pping.run(MODEL + "pping_cupti.name_modules(Module(inner=net))\nnet()", env=SHIM)
    assert launches_by_path(kernels(report)["saxpy"]) == {None: 14}


def test_the_address_of_a_destroyed_module_names_nothing(pping):
    body = """
addresses = {id(module) for _, module in net.named_modules()}
del net
again = make()
assert addresses & {id(module) for _, module in again.named_modules()}
again()
"""
    saxpy = kernels(pping.run(MODEL + body, env=SHIM))["saxpy"]
    assert launches_by_path(saxpy) == {None: 14}
    assert {site["module_class"] for site in saxpy["call_sites"]} == {"Linear"}


def test_two_models_are_told_apart_and_a_borrowed_layer_keeps_its_name(pping):
    body = """
draft = Net(blocks=Module(**{"0": Block(up=Linear(), down=Linear())}), head=net.head)
pping_cupti.name_modules(draft)
net(); draft()
"""
    pping.run(MODEL + body, env=SHIM)
    groups = {
        (group["label"], group["detail"]): group["launches"] for group in pping.report("--by", "module")["groups"]
    }
    assert (groups["blocks.*.up", "Linear of Net"], groups["blocks.*.up", "Linear of Net #2"]) == (3, 1)
    assert groups["head", "Linear of Net"] == 10


def test_names_that_were_given_before_a_fork_hold_in_the_child(pping):
    before_cuda = """
import os, pping_cupti, layers
model = layers.Module(first=layers.Module())
pping_cupti.name_modules(model)
if os.fork():
    os.wait()
    exit()
"""
    script = pping.script("def forward(layer):\n    saxpy()\nforward(model.first)")
    script[1].write_text(before_cuda + script[1].read_text())
    assert launches_by_path(kernels(pping.run(script, env=SHIM))["saxpy"]) == {"first": 1}


# As inductor writes it. The product lists the node that made its input, and two launches name no nodes.
WRAPPER = """
# Topologically Sorted Source Nodes: [add, view, norm], Original ATen: [aten.add, aten.view, aten.mean]
# Source node to ATen node mapping:
#   add => add_7
#   norm => mean, mul_1, rsqrt
#   view => view_1, permute, slice_3, view_2
triton_fused_0 = async_compile.triton('triton_fused_0', '')
triton_joined_1 = async_compile.triton('triton_joined_1', '')
def call(*args):
    arg0_1, arg1_1, arg2_1 = args
    # Topologically Sorted Source Nodes: [add, view, norm], Original ATen: [aten.add, aten.view, aten.mean]
    triton_fused_0.run(arg0_1)
    # Topologically Sorted Source Nodes: [norm, linear], Original ATen: [aten.mean, aten.mm]
    extern_kernels.mm(arg1_1)
    # Topologically Sorted Source Nodes: [], Original ATen: []
    extern_kernels.mm(arg2_1)
    # Topologically Sorted Source Nodes: [linear_2, add_1], Original ATen: [aten.t, aten.add]
    extern_kernels.addmm(arg0_1)
    # Unsorted Source Nodes: [], Original ATen: []
    triton_joined_1.run(arg0_1)
"""
COMPILED = """
from types import SimpleNamespace
from pping_cupti import _objects
wrapper = {
    "async_compile": SimpleNamespace(triton=lambda *_: SimpleNamespace(run=reduce)),
    "extern_kernels": SimpleNamespace(mm=saxpy, addmm=scale),
}
type(saxpy).__call__.__code__ = type(saxpy).__call__.__code__.replace(co_filename="torch/_ops.py")
gpu.call.__code__ = gpu.call.__code__.replace(co_filename="torch/_ops.py")
path = os.path.abspath("torchinductor_me/wrapper.py")
exec(compile(open(path).read(), path, "exec"), wrapper)
runner = {}
source = "class Graph:\\n def __call__(self, call): call(1, 1, 1)"
exec(compile(source, "torch/_inductor/output_code.py", "exec"), runner)
graph = runner["Graph"]()
children = ["", ".norm", ".up", ".down", ".rotary"]
def traced(name, module, line):
    return {"name": name, "operator": name, "module": module, "lines": [line]}
_objects.describe(graph, {"graph": {
    "within": {"path": "blocks.0", "class": "Block", "model": "Net"},
    "modules": [{"path": f"blocks.0{own}", "class": "Any", "model": "Net"} for own in children],
    "lines": [{"function": "Block.forward", "file": __file__, "line": line} for line in range(901, 906)],
    "pieces": [{
        "line": None,
        "nodes": [traced("add", 0, 0), traced("view", 3, 0), traced("norm", 1, 1)]
        + [traced("linear", 2, 2), traced("linear_1", 3, 3), traced("linear_2", 2, 2)]
        + [traced("add_1", 0, 0), traced("view_1", 3, 3), traced("view_2", 3, 3), traced("sin", 4, 4)],
        "input_count": 3,
        "weights": {"1": 3, "2": 4},
    }],
}})
Block.forward = lambda self: graph(wrapper["call"])
getattr(net.blocks, "2")()
"""


def test_compiled_launches_have_the_modules_and_lines_that_were_traced(pping):
    (pping.folder / "torchinductor_me").mkdir()
    (pping.folder / "torchinductor_me/wrapper.py").write_text(WRAPPER)
    found = kernels(pping.run(MODEL + COMPILED, env=SHIM))
    sites = {
        (name, site["module_path"], site["headline"]["line"]): [other["module_path"] for other in site["fused_with"]]
        for name, kernel in found.items()
        for site in kernel["call_sites"]
    }
    # It was traced in block 0, and block 2 runs it.
    assert sites == {
        ("reduce", "blocks.2.norm", 902): ["blocks.2"],
        ("saxpy", "blocks.2.up", 903): [],
        ("saxpy", "blocks.2.down", 904): [],
        ("scale", "blocks.2.up", 903): ["blocks.2"],
        ("reduce", "blocks.2.rotary", 905): [],
    }


def test_pytorch_finds_the_plugin_under_pping_run_without_our_package(pping):
    body = """
from importlib.metadata import entry_points
(extension,) = entry_points(group="torch.backends")
extension.load()()
print(sys.modules["pping_cupti.plugins.pytorch"].register.cache_info().currsize, os.environ["PYTHONPATH"].split(":")[0])
"""
    pping.run(body)
    assert pping.last.stdout.split() == ["1", str(PROGRAMS)]


@pytest.mark.parametrize("mode", MODES)
def test_ranges_that_were_open_at_the_capture_follow_the_node(pping, mode):
    body = """
from pping_cupti import range
with range("serving"):
    with gpu.capture() as graph:
        with range("attention"):
            saxpy()
            with range("softmax"):
                reduce()
        scale()
    executable = graph.instantiate()
    with range("decode"):
        executable(7)
executable(2)
"""
    pping.run(body, "--mode", mode, env=SHIM)

    def launches(name):
        return {name: row["launches"] for name, row in kernels(pping.report("--range", name)).items()}

    assert launches("attention") == {"saxpy": 9, "reduce": 9}
    assert launches("softmax") == {"reduce": 9}
    assert launches("decode") == {"saxpy": 7, "reduce": 7, "scale": 7}
    softmax = kernels(pping.report("--range", "softmax"))["reduce"]
    assert [site["launches"] for site in softmax["call_sites"]] == [9]


def test_the_main_call_site_of_a_real_all_reduce_has_most_of_its_launches(pping):
    report = pping.report(capture=recording("traces/vllm-moe-b200-eager.json.gz"))
    (kernel,) = [row for row in report["kernels"] if row["class"] == "communication" and row["launches"] == 73]
    # gpt-oss-120b has 36 layers with two all-reduces each, and one more follows the embedding.
    assert (kernel["main_call_site"]["launches"], kernel["main_call_site"]["others"]) == (36, 2)


def test_kernels_of_an_imported_graph_show_the_stack_that_replayed_them(pping):
    def event(category, name, start, duration, thread=1, **args):
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": 1,
            "tid": thread,
            "ts": start,
            "dur": duration,
            "args": args,
        }

    events = []
    for number, function in enumerate(["draft", "verify", "verify"], 1):
        events += [
            event("python_function", f"serve.py(4): {function}", 100 * number, 50),
            event("cuda_runtime", "cudaGraphLaunch", 100 * number + 10, 5, correlation=number),
            event("kernel", "gemv", 100 * number + 20, 30, thread=7, device=0, stream=7, correlation=number),
        ]
    (pping.folder / "trace.json").write_text(json.dumps({"traceEvents": events}))
    groups = pping.report("--by", "call-site", capture="trace.json")["groups"]
    assert [(group["label"], group["launches"]) for group in groups] == [
        ("verify, serve.py:4 (graph replay)", 2),
        ("draft, serve.py:4 (graph replay)", 1),
    ]
    assert "verify, serve.py:4 (graph replay) +1 more" in pping("report", "trace.json").stdout
