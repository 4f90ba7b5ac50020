"""Settles how one model is fed and read, from its session, its graph and its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnxruntime

from splatserve.generators.facts import GraphFacts
from splatserve.generators.feeds import (
    TRIAL,
    Situation,
    Timeline,
    detect_duration,
    feed,
    static_situation,
)
from splatserve.generators.precision import Codings, detect_codings
from splatserve.generators.provider import Provider, runtime_errors
from splatserve.generators.signature import (
    Input,
    Outputs,
    Role,
    Tensor,
    detect_inputs,
    detect_outputs,
)
from splatserve.scene.settings import Mode, ModelSettings

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True, kw_only=True)
class Contract:
    facts: GraphFacts
    settings: ModelSettings
    inputs: tuple[Input, ...]
    used_roles: frozenset[Role]
    outputs: Outputs
    shapes_source: str
    codings: Codings
    timeline: Timeline
    duration_source: str
    resting: Situation  # feeds the inputs that do not follow the request

    def uses(self, target: Input) -> bool:
        return target.tensor.name in self.facts.used_inputs

    @property
    def mode(self) -> Mode:
        if self.settings.mode is Mode.AUTO:
            return Mode.DYNAMIC if self.used_roles else Mode.STATIC
        return self.settings.mode

    @property
    def rows_vary(self) -> bool:
        # Whatever the file declares: a tracing exporter writes down the shapes of one run.
        return self.facts.shapes_depend_on_data

    @property
    def always_runs(self) -> bool:
        """Without random numbers, a run with unchanged inputs could change nothing."""
        return self.settings.mode is Mode.DYNAMIC and bool(self.facts.random_operators)


def detect_contract(
    session: onnxruntime.InferenceSession,
    provider: Provider,
    facts: GraphFacts,
    settings: ModelSettings,
) -> Contract:
    metadata = session.get_modelmeta().custom_metadata_map
    duration_seconds, duration_source = detect_duration(settings, metadata)
    timeline = Timeline(duration_seconds, settings.time_mode)
    inputs = detect_inputs(_tensors(session.get_inputs()))
    used_roles = frozenset(each.role for each in inputs if each.tensor.name in facts.used_inputs)
    resting = static_situation(settings, used_roles) if settings.mode is Mode.STATIC else TRIAL

    tensors, shapes_source = _tensors(session.get_outputs()), "the session's shapes"
    # An unknown rank is reported as a scalar.
    if not all(tensor.shape and min(tensor.shape) >= 0 for tensor in tensors):
        feeds = {each.tensor.name: feed(each, resting, timeline) for each in inputs}
        with runtime_errors("its trial run failed"):
            results = provider.run_unbound(session, feeds)
        shapes_source = "a trial run"
        tensors = [
            replace(tensor, shape=getattr(result, "shape", ()))  # sequences and maps have none
            for tensor, result in zip(tensors, results, strict=True)
        ]
    outputs = detect_outputs(tensors, settings.color_mode)
    return Contract(
        facts=facts,
        settings=settings,
        inputs=inputs,
        used_roles=used_roles,
        outputs=outputs,
        shapes_source=shapes_source,
        codings=detect_codings(outputs, facts, settings),
        timeline=timeline,
        duration_source=duration_source,
        resting=resting,
    )


def _tensors(arguments: Sequence[onnxruntime.NodeArg]) -> list[Tensor]:
    tensors = []
    for argument in arguments:
        element_type = argument.type
        if element_type.startswith("tensor("):
            element_type = element_type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(side if isinstance(side, int) else -1 for side in argument.shape)
        tensors.append(Tensor(argument.name, _NUMPY_NAMES.get(element_type, element_type), shape))
    return tensors
