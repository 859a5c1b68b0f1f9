"""What one path does under a product and a model: how it starts, steps and finishes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from aadmc.core.jumps import Reader, unknown
from aadmc.core.protocol import Event, Noise, Now
from aadmc.core.rules import InputError, refuse
from aadmc.core.types import Array, PyTree
from aadmc.models.model import Model
from aadmc.products.product import Product
from aadmc.program.free_normal import Gathered, Latest, law_of
from aadmc.program.path_data import PathData, as_seen
from aadmc.program.timeline import Outline
from aadmc.random.bridge import Bridge, Remainders
from aadmc.random.draws import golden_uniform
from aadmc.random.sobol import Point


class _State(NamedTuple):
    model: PyTree
    product: PyTree
    log_likelihood: Array
    bridge: Remainders | None
    free: Latest | Gathered | None


PathFunction = Callable[[PathData, Any, Noise, Array], PyTree]


@dataclass
class PathFunctions:
    """The path functions of a product under a model."""

    product: Product
    model: Model
    outline: Outline
    bridge: Bridge | None

    def start(self, data: PathData, words: list[Array], noise: Noise, step: Array) -> _State:
        if self.bridge and data.bridge:
            remainders, uniform = self.bridge.start(data.bridge, Point(*words))
        else:
            remainders, uniform = None, golden_uniform(words[0], words[1], data.maturity.dtype)
        free = None
        if self.product.uses_free_normal:
            free = (Gathered if self.outline.subdivided or self.model.events() else Latest)(0.0, 0.0)
        states = self.model.init(data.coefficients), self.product.init(data.terms, uniform)
        return _State(*states, 0.0 if self.model.has_likelihood else None, remainders, free)

    def phases(self, slots: PathData) -> list[tuple[PathFunction, int | None]]:
        """The bridge, the move, the model's jumps, then the product's dates, with the unguarded ones joined."""
        jumps = len(self.model.events())
        groups: list[tuple[list[PathFunction], int | None]] = [([self._move], None)]
        if slots.bridge and slots.bridge.part:
            groups.insert(0, ([self._enter_part], slots.bridge.starts))
        events = enumerate((*self.model.events(), *self.product.events()))
        for number, event in sorted(events, key=lambda pair: (pair[0] >= jumps, not pair[1].first)):
            if _runs_in_the_move(event) or event.handler is None:
                continue
            guard = None if self.outline.every_step[number] else slots.due[number]
            function = functools.partial(self._jump if number < jumps else self._observe, event.handler, number, guard)
            if guard is None and groups[-1][1] is None:
                groups[-1][0].append(function)
            else:
                groups.append(([function], guard))
        return [(functools.partial(_in_turn, functions), guard) for functions, guard in groups]

    def at_maturity(self, data: PathData, state: _State) -> Now:
        return self._now(data, state)._replace(time=data.maturity, discount=data.final_discount)

    def finish(self, data: PathData, state: _State, noise: Noise, step: Array) -> list[Array]:
        now = self.at_maturity(data, state)
        value = self.product.value(data.terms, state.product, now)
        hard = self.product.unsmoothed_value(data.terms, state.product, now)
        excess = [] if hard is None else [value - hard]
        if state.log_likelihood is not None:
            # This adds nothing to the value, and the derivative of the discrete choices to its own.
            value += lax.stop_gradient(value - data.baseline) * (
                state.log_likelihood - lax.stop_gradient(state.log_likelihood)
            )
        return [jnp.asarray(each, data.maturity.dtype) for each in (value, *excess)]

    def check_model(self, data: PathData, state: _State, noise: Noise, step: Array) -> None:
        """Refuse a model whose step can jump as its inputs move."""
        if self.model.has_likelihood or self.model.is_continuous:
            return
        own = Noise(*(draws[:count] for draws, count in zip(noise, self.model.factors(), strict=True)))
        jaxpr = jax.make_jaxpr(lambda *args: self.model.step(*args).state)(data.coefficients, state.model, own)
        inputs = [unknown(moves=True) for _ in jax.tree.leaves((data.coefficients, state.model))]
        for where in filter(None, (each.jump for each in Reader().read(jaxpr, [*inputs, unknown(), unknown()]))):
            raise InputError(
                f"The hard comparison or rounding at {where} can make {type(self.model).__name__}.step jump, which "
                "Greeks would miss. For a random choice, set has_likelihood = True and return its log-probability. "
                "If the step is continuous all the same, set is_continuous = True"
            )

    def settled(self, data: PathData, state: _State, noise: Noise, step: Array) -> Array | None:
        return self.product.is_settled(data.terms, state.product)

    def _now(self, data: PathData, state: _State) -> Now:
        log_return = jnp.asarray(self.model.observe(data.coefficients, state.model))
        if log_return.size != data.spot.size:
            fix = "it must be that of spot. Is a coefficient that varies by step missing its PerStep?"
            raise refuse(f"The shape from {type(self.model).__name__}.observe", log_return.shape, fix)
        seen = as_seen(self.product, log_return)
        free = state.free and law_of(state.free, seen, data.least_deviation)
        hidden = self.model.hidden(state.model) if self.product.exercises_early else None
        return Now(seen, data.spot, data.time, data.discount, hidden=hidden, section=data.section, free=free)

    def _enter_part(self, data: PathData, state: _State, noise: Noise, step: Array) -> _State:
        assert self.bridge and data.bridge and state.bridge
        return state._replace(bridge=self.bridge.enter_part(data.bridge, state.bridge))

    def _move(self, data: PathData, state: _State, noise: Noise, step: Array) -> _State:
        if self.bridge and data.bridge and state.bridge:
            remainders, noise = self.bridge.draw(data.bridge, state.bridge, noise)
            state = state._replace(bridge=remainders)
        normals, uniforms = self.model.factors()
        previous = self._now(data, state).log_return
        move = self.model.step(data.coefficients, state.model, Noise(noise[0][:normals], noise[1][:uniforms]))
        if state.log_likelihood is not None:
            settled = self.settled(data, state, noise, step)
            counted = move.log_likelihood if settled is None else jnp.where(settled, 0.0, move.log_likelihood)
            state = state._replace(log_likelihood=state.log_likelihood + counted)
        state, variance = state._replace(model=move.state), as_seen(self.product, jnp.asarray(move.variance))
        if state.free and move.free:
            normal, deviation = move.free
            state = state._replace(free=state.free.after(normal, as_seen(self.product, deviation), data.resumes))
        own = Noise(noise.normals[normals:], noise.uniforms[uniforms:])
        now = self._now(data, state)._replace(
            index=step, previous=previous, variance=variance, normals=noise.normals[:normals], noise=own
        )
        for event in self.product.events():
            if _runs_in_the_move(event) and event.handler:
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


def _runs_in_the_move(event: Event) -> bool:
    return isinstance(event.schedule, str) and not event.after_jumps


def _in_turn(functions: list[PathFunction], data: PathData, state: _State, noise: Noise, step: Array) -> _State:
    for function in functions:
        state = function(data, state, noise, step)
    return state
