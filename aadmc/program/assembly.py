"""Joins a product and a model: their data in ordinary JAX, and their path functions as a program."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.protocol import Factors, Noise, Now, OftenZero, PerStep
from aadmc.core.rules import refuse
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import discount
from aadmc.models.model import Model
from aadmc.products.product import Product, Setting
from aadmc.program.path_program import PathProgram, Slot, Stage
from aadmc.program.timeline import Outline, Timeline


class PathData(NamedTuple):
    """Every number that a path may read."""

    coefficients: PyTree
    terms: PyTree
    spot: Array
    maturity: Array
    final_discount: Array
    #: About the price. Taking it off each value quietens the likelihood ratio.
    baseline: Array
    time: PyTree
    discount: PyTree
    #: For each event: whether it is due, and the position of its date in its schedule.
    due: list[PyTree]
    position: list[PyTree]


class _State(NamedTuple):
    model: PyTree
    product: PyTree
    log_likelihood: Array


_PathFunction = Callable[[PathData, Any, Noise, Array], PyTree]


def prepare(product: Product, model: Model, timeline: Timeline, paths: Array) -> PathData:
    """The data for padded inputs."""
    grid, vol = timeline.grid, model.typical_vol(product.maturity)
    jumps = [due[timeline.steps - 1] for event, due in zip(model.events(), timeline.due, strict=False) if event.handler]
    spot, vol = (_as_seen(product, jnp.broadcast_to(each, jnp.shape(model.spot))) for each in (model.spot, vol))
    setting = Setting(
        spot, model.rate, vol, model.mixing(), paths, jnp.any(jnp.stack(jumps)) if jumps else None, grid.dates
    )
    return PathData(
        coefficients=model.prepare(grid),
        terms=product.prepare(setting),
        spot=spot,
        maturity=product.maturity,
        final_discount=discount(model.rate, product.payment_time),
        baseline=jnp.zeros(()),
        time=PerStep(grid.times[1:]),
        discount=PerStep(discount(model.rate, grid.times[1:])),
        due=[PerStep(due) for due in timeline.due],
        position=[PerStep(jnp.maximum(jnp.cumsum(due, dtype=np.int32) - 1, 0)) for due in timeline.due],
    )


def _as_seen(product: Product, by_asset: Array) -> Array:
    """Numbers for each of a model's assets, in the shape that the product takes."""
    if product.many_assets is None:
        return by_asset
    if not product.many_assets and by_asset.size > 1:
        fix = f"a {type(product).__name__} is on one asset: give one spot, or use Basket, Autocallable or Payoff"
        raise refuse("The model's number of assets", by_asset.size, fix)
    return by_asset.reshape(-1 if product.many_assets else ())


def _is_marked(node: Any) -> bool:
    return isinstance(node, PerStep | OftenZero)


def _slot(leaf: Any, dtype: np.dtype) -> Slot:
    array = leaf[0] if _is_marked(leaf) else leaf
    stored = {"f": dtype, "b": np.dtype(bool)}.get(array.dtype.kind, np.dtype(np.int32))
    if isinstance(leaf, PerStep):
        return Slot(array.shape[1:], stored, per_step=array.shape[0] > 1)
    return Slot(array.shape, stored, often_zero=isinstance(leaf, OftenZero))


def slot_arrays(data: PathData) -> list[Array]:
    """The data as one array for each slot."""
    leaves = jax.tree.leaves(data, is_leaf=_is_marked)
    tables = [leaf.table[0] if isinstance(leaf, PerStep) and len(leaf.table) == 1 else leaf for leaf in leaves]
    return [jnp.asarray(array) for array in jax.tree.leaves(tables)]


def slot_numbers(data: PathData) -> PathData:
    """The number of each entry's slot."""
    structure = jax.tree.structure(data, is_leaf=_is_marked)
    return jax.tree.unflatten(structure, range(len(jax.tree.leaves(data))))


def assemble(product: Product, model: Model, data: PathData, outline: Outline, dtype: np.dtype) -> PathProgram:
    """Trace the path functions. The inputs and the data hold shapes in place of numbers."""
    leaves, structure = jax.tree.flatten(data, is_leaf=_is_marked)
    slots = [_slot(leaf, dtype) for leaf in leaves]
    joined = _Joined(product, model)
    tracer = _Tracer(structure, slots, dtype)
    guards = slot_numbers(data).due
    factors = Factors(*np.add(model.factors(), product.factors()).tolist())
    phases = joined.phases(outline, guards)

    # In 32-bit mode a bare jnp.zeros or a NumPy constant cannot promote a float32 path to float64.
    with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision("highest"):
        state, traced = tracer.settle(joined.start, phases, factors)
        start = tracer.trace(joined.start, None, Factors(uniforms=1), like=state)[0]
        finish = tracer.trace(joined.finish, state, Factors())[0]
        settled, verdict = tracer.trace(joined.settled, state, Factors())
    read = set().union(*(stage.slots_read(len(slots)) for stage in (start, *traced, finish, settled)))
    return PathProgram(
        dtype=dtype,
        capacity=outline.capacity,
        slots=tuple(slot if index in read else None for index, slot in enumerate(slots)),
        state=tuple(jax.tree.leaves(state)),
        factors=factors,
        start=start,
        phases=tuple(traced),
        finish=finish,
        settled=None if verdict is None else settled,
    )


class _Joined(NamedTuple):
    """The path functions of a product under a model."""

    product: Product
    model: Model

    def start(self, data: PathData, state: None, noise: Noise, step: Array) -> _State:
        product = self.product.init(data.terms, noise.uniforms[0])
        return _State(self.model.init(data.coefficients), product, 0.0 if self.model.has_likelihood else None)

    def phases(self, outline: Outline, guards: list[int]) -> list[tuple[_PathFunction, int | None]]:
        """The move, then the model's jumps, then the product's dates, with the unguarded ones joined."""
        jumps = len(self.model.events())
        groups: list[tuple[list[_PathFunction], int | None]] = [([self._move], None)]
        for number, event in enumerate((*self.model.events(), *self.product.events())):
            if isinstance(event.schedule, str) or event.handler is None:
                continue
            guard = None if outline.every_step[number] else guards[number]
            function = functools.partial(self._jump if number < jumps else self._observe, event.handler, number, guard)
            if guard is None and groups[-1][1] is None:
                groups[-1][0].append(function)
            else:
                groups.append(([function], guard))
        return [(functools.partial(_in_turn, functions), guard) for functions, guard in groups]

    def finish(self, data: PathData, state: _State, noise: Noise, step: Array) -> list[Array]:
        now = self._now(data, state)._replace(time=data.maturity, discount=data.final_discount)
        value = self.product.value(data.terms, state.product, now)
        if state.log_likelihood is not None:
            # This adds nothing to the value, and the derivative of the discrete choices to its own.
            value += lax.stop_gradient(value - data.baseline) * (
                state.log_likelihood - lax.stop_gradient(state.log_likelihood)
            )
        return [jnp.asarray(value, data.maturity.dtype)]

    def settled(self, data: PathData, state: _State, noise: Noise, step: Array) -> Array | None:
        return self.product.is_settled(data.terms, state.product)

    def _now(self, data: PathData, state: _State) -> Now:
        log_return = _as_seen(self.product, self.model.observe(data.coefficients, state.model))
        return Now(log_return, data.spot, data.time, data.discount)

    def _move(self, data: PathData, state: _State, noise: Noise, step: Array) -> _State:
        normals, uniforms = self.model.factors()
        previous = self._now(data, state).log_return
        move = self.model.step(data.coefficients, state.model, Noise(noise[0][:normals], noise[1][:uniforms]))
        if state.log_likelihood is not None:
            settled = self.settled(data, state, noise, step)
            counted = move.log_likelihood if settled is None else jnp.where(settled, 0.0, move.log_likelihood)
            state = state._replace(log_likelihood=state.log_likelihood + counted)
        state, variance = state._replace(model=move.state), _as_seen(self.product, jnp.asarray(move.variance))
        own = Noise(noise.normals[normals:], noise.uniforms[uniforms:])
        now = self._now(data, state)._replace(index=step, previous=previous, variance=variance, noise=own)
        for event in self.product.events():
            if isinstance(event.schedule, str) and event.handler:
                state = state._replace(product=event.handler(data.terms, state.product, now))
        return state

    def _jump(
        self, handler: Any, number: int, guard: int | None, data: PathData, state: _State, noise: Noise, step: Array
    ) -> _State:
        index = step if guard is None else data.position[number]
        return state._replace(model=handler(data.coefficients, state.model, index))

    def _observe(
        self, handler: Any, number: int, guard: int | None, data: PathData, state: _State, noise: Noise, step: Array
    ) -> _State:
        now = self._now(data, state)._replace(index=step if guard is None else data.position[number])
        return state._replace(product=handler(data.terms, state.product, now))


def _in_turn(functions: list[_PathFunction], data: PathData, state: _State, noise: Noise, step: Array) -> _State:
    for function in functions:
        state = function(data, state, noise, step)
    return state


class _Tracer(NamedTuple):
    """Traces path functions to stages with flat arguments."""

    structure: Any
    slots: list[Slot]
    dtype: np.dtype

    def trace(
        self, function: _PathFunction, state: PyTree, factors: Factors, like: PyTree = None, guard: int | None = None
    ) -> tuple[Stage, PyTree]:
        """The stage and the shapes that it returns, widened to those of `like` if that is given."""

        def flat(data: list[Array], state: PyTree, noise: Noise, step: Array) -> PyTree:
            result = function(self.structure.unflatten(data), state, noise, step)
            if like is None:
                return result
            got, wanted = (str(jax.tree.structure(tree)) for tree in (result, like))
            if got != wanted:
                raise TypeError(f"A step or handler returned the state {got}, but `init` gave {wanted}")
            return jax.tree.map(_widen, result, like)

        data = [jax.ShapeDtypeStruct(slot.shape, slot.dtype) for slot in self.slots]
        noise = Noise(*(jax.ShapeDtypeStruct((count,), self.dtype) for count in factors))
        jaxpr, shapes = jax.make_jaxpr(flat, return_shape=True)(data, state, noise, np.int32(0))
        return Stage(jaxpr, guard), jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), shapes)

    def settle(
        self, start: _PathFunction, phases: list[tuple[_PathFunction, int | None]], factors: Factors
    ) -> tuple[PyTree, list[Stage]]:
        """The state's shapes and the traced phases. A state that starts as 0 may become floats or an array."""
        state = self.trace(start, None, Factors(uniforms=1))[1]
        while True:
            stages, widened = [], state
            for function, guard in phases:
                stage, widened = self.trace(function, widened, factors, like=widened, guard=guard)
                stages.append(stage)
            if widened == state:
                return state, stages
            state = widened


def _widen(value: Array, like: jax.ShapeDtypeStruct) -> Array:
    array = jnp.asarray(value)
    array = array.astype(jnp.promote_types(array.dtype, like.dtype))
    return jnp.broadcast_to(array, jnp.broadcast_shapes(array.shape, like.shape))
