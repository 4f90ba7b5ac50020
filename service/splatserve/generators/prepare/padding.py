"""Takes the padding out of a graph whose count is a constant.

Exporters pad an output as `Cast(Slice(Concat(live, zeros)))`. Dropping the Concat's last input
leaves the rows in front of it as they were, because the nodes that follow treat each row alone,
and a Slice takes as many rows as there are. This module only proposes the change; `steps` runs
both graphs before it accepts it.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import onnx

from splatserve.generators.dataflow import subgraphs, trace

COUNT_OUTPUT = "num_points"

_ROW_WISE = {"Cast", "Identity", "Pad", "QuantizeLinear", "Slice"}
_ROW_AXES = (0, -2)


class NotCuttableError(Exception):
    """Says why the padding has to stay."""


def has_constant_count(model: onnx.ModelProto) -> bool:
    counts = [output.name for output in model.graph.output if output.name.lower() == COUNT_OUTPUT]
    return len(counts) == 1 and _are_constant(model, counts)


def cut_padding(model: onnx.ModelProto, names: Sequence[str]) -> None:
    """Shortens the outputs `names` in place, and leaves their number of rows undeclared."""
    graph = model.graph
    producers = {name: node for node in graph.node for name in node.output}
    readers = Counter(name for node in graph.node for name in _reads(node))
    readers.update(output.name for output in graph.output)
    chains = [_chain(name, producers, readers) for name in names]
    operands = [name for chain in chains for node in chain[:-1] for name in node.input[1:]]
    if not _are_constant(model, operands):
        raise NotCuttableError("what is done to them depends on the inputs")

    shortened = {node.output[0] for chain in chains for node in chain}
    for *_, concat in chains:
        del concat.input[-1]
        if len(concat.input) == 1:
            concat.op_type = "Identity"
            del concat.attribute[:]
    for output in graph.output:
        if output.name in names:
            for rows in output.type.tensor_type.shape.dim[:1]:
                rows.Clear()
    _prune(graph, shortened)
    if trace(model).shapes_depend_on_data:
        raise NotCuttableError("the number of rows in front of them varies")


def declare_shape(graph: onnx.GraphProto, name: str, shape: Sequence[int]) -> None:
    for output in graph.output:
        if output.name == name:
            element_type = output.type.tensor_type.elem_type
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type, shape))


def _chain(
    output: str, producers: dict[str, onnx.NodeProto], readers: Counter[str]
) -> list[onnx.NodeProto]:
    """The nodes from `output` back to the Concat that pads it."""
    chain = []
    name = output
    while readers[name] == 1 and (node := producers.get(name)) and node.domain in ("", "ai.onnx"):
        chain.append(node)
        if node.op_type == "Concat" and len(node.input) > 1 and node.attribute[0].i in _ROW_AXES:
            return chain
        if node.op_type not in _ROW_WISE:
            break
        name = node.input[0]
    raise NotCuttableError("they are not appended by a Concat at the end of the graph")


def _are_constant(model: onnx.ModelProto, names: Iterable[str]) -> bool:
    """Traces the graph as if these were its outputs."""
    outputs = model.graph.output
    real = [copy.deepcopy(output) for output in outputs]
    del outputs[:]
    outputs.extend(onnx.ValueInfoProto(name=name) for name in names if name)
    flow = trace(model)
    del outputs[:]
    outputs.extend(real)
    return not (flow.used_inputs or flow.random_operators)


def _prune(graph: onnx.GraphProto, shortened: set[str]) -> None:
    """Removes what no output needs, since ONNX Runtime would still compute it."""
    producers = {name: node for node in graph.node for name in node.output if name}
    needed: set[str] = set()
    pending = [output.name for output in graph.output]
    while pending:
        if (name := pending.pop()) and name not in needed:
            needed.add(name)
            if name in producers:
                pending += _reads(producers[name])
    needed.update(value.name for value in graph.input)
    for index in _last_first(needed.isdisjoint(node.output) for node in graph.node):
        del graph.node[index]
    for index in _last_first(weight.name not in needed for weight in graph.initializer):
        del graph.initializer[index]
    described = needed - shortened
    for index in _last_first(value.name not in described for value in graph.value_info):
        del graph.value_info[index]


def _last_first(chosen: Iterable[bool]) -> list[int]:
    return [index for index, is_chosen in enumerate(chosen) if is_chosen][::-1]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and whatever its subgraphs may take from the graph around them."""
    yield from node.input
    for graph in subgraphs(node):
        yield from (output.name for output in graph.output)
        yield from (name for inner in graph.node for name in inner.input)
