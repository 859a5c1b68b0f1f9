"""A path program as scalar graphs, with the tangents that JAX derives for each stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from aadmc.backends.fused.graph import I32, U32, Node, constant, cost, in_order, make, rewrite, symbol
from aadmc.backends.fused.lowering import lower
from aadmc.backends.fused.tables import Entry, Table, nodes_of
from aadmc.core.protocol import Factors, Noise
from aadmc.core.types import Array
from aadmc.program.path_program import PathProgram, Stage
from aadmc.random.draws import START_WORDS

#: The slot number under which the program's outputs are summed.
OUTPUTS = -1


class Deposit(NamedTuple):
    """A value to add, over all paths, to one entry of the sums."""

    entry: Entry
    position: Node
    value: Node


class Update(NamedTuple):
    """New values for state symbols. A symbol that is left out keeps its value."""

    values: dict[Node, Node]
    #: The tangent of each new value: linear in the state's tangent symbols and in "tangent" nodes.
    tangents: dict[Node, Node]
    guard: Node | None = None


@dataclass(frozen=True)
class ScalarProgram:
    """Expressions over the symbols for the state, the noise and the step number."""

    state: list[Node]
    #: The tangent symbol of each float state symbol.
    tangent_of: dict[Node, Node]
    normals: list[Node]
    uniforms: list[Node]
    start_noise: list[Node]
    step: Node
    start: Update
    phases: list[Update]
    deposits: list[Deposit]
    #: The tangent of the first output.
    objective: Node
    settled: Node | None

    def pruned(self) -> "ScalarProgram":
        """Without the state that no result depends on."""
        roots = [node for deposit in self.deposits for node in deposit[1:]]
        roots += [self.objective, *filter(None, [self.settled])]
        owner = {tangent: value for value, tangent in self.tangent_of.items()}
        reached: set[Node] = set()
        while roots:
            found = in_order(roots, reached)
            reached.update(found)
            roots = [each.values[node] for each in self.phases for node in found if node in each.values]
            roots += [each.tangents[owner[n]] for each in self.phases for n in found if owner.get(n) in each.tangents]
        moving = {value for value, tangent in self.tangent_of.items() if tangent in reached}

        def kept(update: Update) -> Update:
            values = {name: value for name, value in update.values.items() if name in reached}
            return Update(values, {name: t for name, t in update.tangents.items() if name in moving}, update.guard)

        return replace(
            self,
            normals=self.normals if reached.intersection(self.normals) else [],
            uniforms=self.uniforms if reached.intersection(self.uniforms) else [],
            state=[name for name in self.state if name in reached],
            tangent_of={name: tangent for name, tangent in self.tangent_of.items() if name in moving},
            start=kept(self.start),
            phases=[kept(phase) for phase in self.phases],
        )

    def step_cost(self) -> int:
        return cost(value for phase in self.phases for value in phase.values.values())

    def as_one_step(self) -> "ScalarProgram":
        """For a path of a single step: the results straight from the noise, with no state between."""
        known = {self.step: constant(0, I32)}
        for update in (self.start, *self.phases):
            names = [*update.values, *(self.tangent_of[name] for name in update.tangents)]
            known |= zip(names, rewrite([*update.values.values(), *update.tangents.values()], known), strict=True)
        deposits = [Deposit(each.entry, *rewrite(each[1:], known)) for each in self.deposits]
        objective = rewrite([self.objective], known)[0]
        return replace(self, phases=[], deposits=deposits, objective=objective, settled=None).pruned()

    def given_zero(self, loads: Sequence[Node]) -> "ScalarProgram":
        """The program for when some entries of the data are 0. Their tangents stay."""
        zeros = {load: constant(0, load.dtype) for load in loads}

        def simpler(nodes: dict[Node, Node]) -> dict[Node, Node]:
            return dict(zip(nodes, rewrite([*nodes.values()], zeros), strict=True))

        start, *phases = (
            Update(simpler(each.values), simpler(each.tangents), each.guard) for each in (self.start, *self.phases)
        )
        deposits = [Deposit(each.entry, *rewrite(each[1:], zeros)) for each in self.deposits]
        return replace(
            self, start=start, phases=phases, deposits=deposits, objective=rewrite([self.objective], zeros)[0]
        ).pruned()


def often_zero(program: PathProgram) -> list[Node]:
    """The loads of the numbers that are marked as often 0."""
    marked = [(index, slot) for index, slot in enumerate(program.slots) if slot and slot.often_zero]
    return [make("load", slot.dtype, constant(0, I32), detail=Entry(index)) for index, slot in marked]


def _symbols(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return np.array([symbol(dtype) for _ in range(int(np.prod(shape)))], object).reshape(shape)


def _flat(arrays: Sequence[Array]) -> list[Node]:
    return [node for array in arrays for node in array.flat]


def lower_function(function: Callable[..., Any], *arguments: Node) -> list[Node]:
    """The graph of a JAX function of scalars."""
    jaxpr = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct((), node.dtype) for node in arguments))
    return _flat(lower(jaxpr, [np.asarray(node) for node in arguments]))


def scalarise(program: PathProgram, adjoint: bool) -> ScalarProgram:
    """Lower every stage, together with its linearisation if `adjoint` is set."""
    step = symbol(I32, varying=False)
    state = [_symbols(leaf.shape, leaf.dtype) for leaf in program.state]
    floats = [at for at, leaf in enumerate(program.state) if leaf.dtype.kind == "f" and adjoint]
    tangents = [_symbols(program.state[at].shape, program.state[at].dtype) for at in floats]
    noise, no_noise = (
        Noise(*(_symbols((count,), program.dtype) for count in factors)) for factors in (program.factors, Factors())
    )
    start_words = [_symbols((), U32) for _ in range(START_WORDS)]
    moving = program.differentiable() if adjoint else []

    def table(op: str, index: int) -> Table | None:
        slot = program.slots[index]
        if slot is None:
            return None
        size = int(np.prod(slot.shape))
        base = step * size if slot.per_step else constant(0, I32)
        return Table(op, index, slot.dtype, base, np.arange(size).reshape(slot.shape))

    data = [table("load", index) for index in range(len(program.slots))]
    data_tangents = [table("tangent", index) for index in moving]

    def run(stage: Stage, has_state: bool, noise: Noise, linear: Sequence[int]) -> tuple[list[Node], list[Node]]:
        """The stage's results, and the tangents of the results at the positions `linear`."""
        varied = floats if has_state else []

        def with_tangents(data: list[Array], state: list[Array], noise: Noise, step: Array, *tangents: Any) -> Any:
            def of_floats(some_data: list[Array], some_state: list[Array]) -> tuple[list[Array], list[Array]]:
                results = stage(_with(data, moving, some_data), _with(state, varied, some_state), noise, step)
                return [results[at] for at in linear], results

            primals = ([data[index] for index in moving], [state[at] for at in varied])
            return jax.jvp(of_floats, primals, tangents, has_aux=True)[:0:-1]

        shapes = [slot and jax.ShapeDtypeStruct(slot.shape, slot.dtype) for slot in program.slots]
        state_shapes = list(program.state) if has_state else [jax.ShapeDtypeStruct((), U32)] * START_WORDS
        noise_shapes = Noise(*(jax.ShapeDtypeStruct(kind.shape, program.dtype) for kind in noise))
        tangent_shapes = [shapes[index] for index in moving], [program.state[at] for at in varied]
        jaxpr = jax.make_jaxpr(with_tangents)(shapes, state_shapes, noise_shapes, np.int32(0), *tangent_shapes)
        arguments = [*filter(None, data), *(state if has_state else start_words), *noise, np.asarray(step)]
        results = lower(jaxpr, [*arguments, *data_tangents, *tangents[: len(varied)]])
        values = len(results) - len(linear)
        return _flat(results[:values]), _flat(results[values:])

    names, float_names = _flat(state), _flat([state[at] for at in floats])

    def update(stage: Stage, has_state: bool, noise: Noise) -> Update:
        values, linear = run(stage, has_state, noise, floats)
        guard = None if stage.guard is None else nodes_of(data[stage.guard]).item()
        return Update(dict(zip(names, values, strict=True)), dict(zip(float_names, linear, strict=True)), guard)

    outputs, objective = run(program.finish, True, no_noise, [0] if adjoint else [])
    return ScalarProgram(
        state=names,
        tangent_of=dict(zip(float_names, _flat(tangents), strict=True)),
        normals=list(noise.normals),
        uniforms=list(noise.uniforms),
        start_noise=_flat(start_words),
        step=step,
        start=update(program.start, False, no_noise),
        phases=[update(phase, True, noise) for phase in program.phases],
        deposits=[Deposit(Entry(OUTPUTS), constant(at, I32), value) for at, value in enumerate(outputs)],
        objective=objective[0] if adjoint else constant(0, program.dtype),
        settled=run(program.settled, True, no_noise, [])[0][0] if program.settled else None,
    ).pruned()


def _with(items: list[Array], positions: Sequence[int], replacements: Sequence[Array]) -> list[Array]:
    changed = dict(zip(positions, replacements, strict=True))
    return [changed.get(at, item) for at, item in enumerate(items)]
