"""Forward and reverse mode, both from the linearisation that JAX derived for each stage."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from aadmc.backends.fused.graph import BOOL, Node, Unsupported, constant, in_order, make, rewrite, select, symbol
from aadmc.backends.fused.scalar_program import Deposit, ScalarProgram, Update


class Pullback(NamedTuple):
    """The adjoints of a stage's inputs."""

    state: dict[Node, Node]
    deposits: list[Deposit]

    def roots(self) -> list[Node]:
        return [*self.state.values(), *(node for deposit in self.deposits for node in deposit[1:])]


def _linear_nodes(roots: Iterable[Node], tangents: Collection[Node]) -> list[Node]:
    linear: dict[Node, None] = {}
    for node in in_order(roots):
        if node in tangents or node.op == "tangent" or any(arg in linear for arg in node.args):
            linear[node] = None
    return list(linear)


def transpose(seeds: Iterable[tuple[Node, Node]], tangent_of: Mapping[Node, Node]) -> Pullback:
    """Pull back pairs of a linear expression and its adjoint."""
    adjoint: dict[Node, Node] = {}

    def add(node: Node, value: Node) -> None:
        adjoint[node] = adjoint[node] + value if node in adjoint else value

    for node, value in seeds:
        add(node, value)
    ordered = _linear_nodes(list(adjoint), set(tangent_of.values()))
    linear = set(ordered)
    deposits = []
    for node in reversed(ordered):
        seed, args = adjoint[node], node.args
        match node.op:
            case "tangent":
                deposits.append(Deposit(node.detail, args[0], seed))
            case "add" | "sub":
                add(args[0], seed)
                add(args[1], seed if node.op == "add" else -seed)
            case "neg":
                add(args[0], -seed)
            case "mul":
                factor, tangent = args[::-1] if args[0] in linear else args
                add(tangent, seed * factor)
            case "div":
                add(args[0], seed * (1.0 / args[1]))
            case "select":
                add(args[1], select(args[0], seed, 0.0))
                add(args[2], select(args[0], 0.0, seed))
            case "convert":
                add(args[0], seed.to(args[0].dtype))
            case op if op != "symbol":
                raise Unsupported(f"the operation {op!r} in a custom derivative")
    state = {name: adjoint.get(tangent, constant(0, name.dtype)) for name, tangent in tangent_of.items()}
    return Pullback(state, [deposit for deposit in deposits if not deposit.value.is_constant(0)])


def finish_pullback(program: ScalarProgram) -> Pullback:
    """The adjoints of the final state, and all that `finish` deposits."""
    state, deposits = transpose([(program.objective, constant(1, program.objective.dtype))], program.tangent_of)
    return Pullback(state, [*program.deposits, *deposits])


def without_constant_state(program: ScalarProgram) -> ScalarProgram:
    """Drop the tangents of state that no data reaches."""
    moving: dict[Node, Node] = {}
    while True:
        zeros = {t: constant(0, t.dtype) for name, t in program.tangent_of.items() if name not in moving}
        updates = [update._replace(tangents=_along(update, zeros)) for update in (program.start, *program.phases)]
        reached = {
            name for update in updates for name, tangent in update.tangents.items() if not tangent.is_constant(0)
        }
        if len(reached) == len(moving):
            objective = rewrite([program.objective], zeros)[0]
            return replace(program, start=updates[0], phases=updates[1:], objective=objective).pruned()
        moving = {name: tangent for name, tangent in program.tangent_of.items() if name in reached}


def directions(program: ScalarProgram) -> list[Node]:
    """The entries of the data that reach the state."""
    roots = [tangent for update in (program.start, *program.phases) for tangent in update.tangents.values()]
    return [node for node in in_order(roots) if node.op == "tangent"]


def carry_tangents(program: ScalarProgram) -> ScalarProgram:
    """Forward mode: a program with no tangents, whose state carries one for each direction.

    Every direction must be at a fixed position. `finish` is still pulled back, once for them all.
    """
    zero = {node: constant(0, node.dtype) for node in (*directions(program), *program.tangent_of.values())}
    originals = [_by_reciprocals(update, zero) for update in (program.start, *program.phases)]
    values = [dict(update.values) for update in originals]
    state = list(program.state)
    final, deposits = finish_pullback(program)

    for direction in directions(program):
        carried: dict[Node, Node] = {}
        while True:
            seeds = zero | {direction: constant(1, direction.dtype)}
            seeds |= {program.tangent_of[name]: tangent for name, tangent in carried.items()}
            moved = [_along(update, seeds) for update in originals]
            reached = [name for each in moved for name, t in each.items() if not (t.is_constant(0) or name in carried)]
            if not reached:
                break
            carried |= {name: symbol(name.dtype) for name in reached}
        for new_values, each in zip(values, moved, strict=True):
            new_values.update({tangent: each[name] for name, tangent in carried.items()})
        state += carried.values()
        total = sum((final[name] * tangent for name, tangent in carried.items()), zero[direction])
        deposits.append(Deposit(direction.detail, direction.args[0], total))

    start, *phases = (Update(new, {}, old.guard) for new, old in zip(values, originals, strict=True))
    nothing = constant(0, program.objective.dtype)
    return replace(
        program, state=state, tangent_of={}, start=start, phases=phases, deposits=deposits, objective=nothing
    ).pruned()


def _by_reciprocals(update: Update, tangents: Collection[Node]) -> Update:
    """Tangents multiplied, not divided, so that one reciprocal serves every direction."""
    roots = list(update.tangents.values())
    new: dict[Node, Node] = {}
    for node in _linear_nodes(roots, tangents):
        args = [new.get(arg, arg) for arg in node.args]
        if node.op == "div":
            new[node] = args[0] * (1.0 / args[1])
        elif node.args:
            new[node] = make(node.op, node.dtype, *args, detail=node.detail)
    return update._replace(tangents={name: new.get(root, root) for name, root in update.tangents.items()})


def _along(update: Update, seeds: Mapping[Node, Node]) -> dict[Node, Node]:
    return dict(zip(update.tangents, rewrite([*update.tangents.values()], seeds), strict=True))


class Reversal(NamedTuple):
    """A phase run backwards: `pullback` reads the adjoint symbols and the taped `residuals`."""

    residuals: list[Node]
    pullback: Pullback


def reverse(update: Update, program: ScalarProgram, adjoint_of: Mapping[Node, Node], most_taped: int) -> Reversal:
    """Transpose a phase, and find the forward values that its transpose reads.

    If they are more than `most_taped`, the phase's inputs are taped instead, and they are computed again.
    """
    pullback = transpose(((update.tangents[name], adjoint_of[name]) for name in update.tangents), program.tangent_of)
    backward = _linear_nodes(pullback.roots(), set(adjoint_of.values()))
    inside = set(backward)
    read = [arg for node in backward for arg in node.args] + pullback.roots()
    residuals = [node for node in dict.fromkeys(read) if node.varying and node not in inside]
    inputs = [node for node in in_order(residuals) if node.op == "symbol" and node.varying]
    taped, recomputed = (sum(node.dtype != BOOL for node in each) for each in (residuals, inputs))
    return Reversal(inputs if taped > max(most_taped, recomputed) else residuals, pullback)
