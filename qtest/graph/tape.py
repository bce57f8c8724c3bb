"""One run of a model as a flow of numbered values, any part of which can be run again on other values."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from qtest.graph.calls import CODES, LEAVING_TORCH, Batch, Call, Execute, is_torchao, tensors_in, watch
from qtest.graph.grids import Grid, is_conversion, result_grid
from qtest.graph.kinds import is_move, kinds

Values = Mapping[int, torch.Tensor]


@dataclass(frozen=True)
class Value:
    """Stands among a step's arguments for a tensor that depends on the model's input."""

    number: int


@dataclass(frozen=True, eq=False)
class Step:
    """A call that reads the values `inputs` and makes the values `outputs`.

    `rounded` holds its weights that were dequantized on the way, each with its grid if that is known and
    was kept to.
    `after_escape` says that real values had left torch before, so that its constants may depend on them.
    `random_state` is the generator's before the call, if it drew from it.
    """

    call: Call
    inputs: list[int]
    outputs: list[int]
    is_quantized: bool = False
    rounded: Sequence[tuple[torch.Tensor, Grid | None]] = ()
    after_escape: bool = False
    random_state: torch.Tensor | None = None

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        return kinds(self.call)


@dataclass
class Tape:
    """`steps` are in the order in which they ran, and are only those that the outputs depend on."""

    values: list[torch.Tensor] = field(default_factory=list)
    grids: dict[int, Grid] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    @cached_property
    def writers(self) -> dict[int, Step]:
        return {number: step for step in self.steps for number in step.outputs}

    @cached_property
    def readers(self) -> dict[int, list[Step]]:
        readers = defaultdict(list)
        for step in self.steps:
            for number in dict.fromkeys(step.inputs):
                readers[number].append(step)
        return readers

    def real(self, number: int, held: torch.Tensor | None = None) -> torch.Tensor:
        """The real numbers that a value stands for, or that `held` does in its place."""
        tensor = self.values[number] if held is None else held
        if tensor.is_quantized:
            return tensor.dequantize()
        return self.grids[number].real(tensor) if number in self.grids and _is_integer(tensor) else tensor

    def leading_to(self, numbers: Iterable[int], known: Container[int]) -> tuple[list[Step], list[int]]:
        """The steps that compute these values from `known` ones, and the values that they start from."""
        steps: set[Step] = set()
        sources: set[int] = set()
        pending = list(numbers)
        while pending:
            number = pending.pop()
            if number in known or number not in self.writers:
                sources.add(number)
            elif (step := self.writers[number]) not in steps:
                steps.add(step)
                pending += step.inputs
        return sorted(steps, key=lambda step: step.outputs[0]), sorted(sources)

    def replay(self, steps: Iterable[Step], given: Values) -> dict[int, torch.Tensor]:
        """Runs steps on the `given` values, and on the recorded ones where none is given."""
        values = dict(given)
        with torch.no_grad():
            for step in steps:
                args, kwargs = tree_map_only(
                    Value,
                    lambda value: values.get(value.number, self.values[value.number]),
                    (step.call.args, step.call.kwargs),
                )
                result = _run_again(_sparing(replace(step.call, args=args, kwargs=kwargs)), step.random_state)
                values.update(zip(step.outputs, tensors_in(result), strict=False))
        return values

    def outputs_with(self, changed: Values) -> list[torch.Tensor]:
        """The model's real outputs, had these values been so."""
        affected, steps = set(changed), []
        for step in self.steps:
            if not affected.isdisjoint(step.inputs) and changed.keys().isdisjoint(step.outputs):
                affected.update(step.outputs)
                steps.append(step)
        values = self.replay(steps, changed)
        return [self.real(number, values.get(number)) for number in self.outputs]

    def holding(self, number: int, real: torch.Tensor) -> torch.Tensor:
        """Real numbers in the form of this value: its dtype, its strides, and its grid if it is not float."""
        like = self.values[number]
        if number in self.grids and not like.is_floating_point():
            return self.grids[number].store(real, like)
        return torch.empty_like(like).copy_(real)


def _run_again(call: Call, random_state: torch.Tensor | None) -> Any:
    if random_state is None:
        return call.run()
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(random_state)
        return call.run()


def _is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.is_quantized or tensor.is_floating_point() or tensor.is_complex())


def _sparing(call: Call) -> Call:
    """The call on copies of what it would change."""
    if not (written := call.written()):
        return call
    args, kwargs = tree_map_only(
        torch.Tensor,
        lambda tensor: tensor.clone() if any(tensor is each for each in written) else tensor,
        (call.args, call.kwargs),
    )
    return replace(call, args=args, kwargs=kwargs)


def record(model: nn.Module, batch: Batch, execute: Execute = Call.run) -> Tape:
    """Runs the model on a copy of the batch."""
    batch, recorder = batch.map(torch.clone), _Recorder(execute)
    tape = recorder.tape
    tape.inputs = [recorder.add(tensor) for tensor in batch.tensors()]
    outputs = tensors_in(watch(model, batch, recorder.run))
    numbers = [recorder.number(tensor) for tensor in outputs]
    tape.outputs = [recorder.add(each) if n is None else n for each, n in zip(outputs, numbers, strict=True)]
    needed, _ = tape.leading_to(tape.outputs, ())
    return Tape(tape.values, tape.grids, needed, tape.inputs, tape.outputs)


class _Recorder:
    """Tensors are told apart by identity, so each one that it has seen is kept alive.

    A value is a tensor as it was at one time. It shares the tensor's memory until something writes there.
    """

    def __init__(self, execute: Execute) -> None:
        self.tape = Tape()
        self._execute = execute
        self._numbers: dict[int, tuple[torch.Tensor, int]] = {}
        self._rounded: dict[int, tuple[torch.Tensor, Grid | None]] = {}
        self._sharing: dict[int, list[int]] = defaultdict(list)
        self._writes: dict[int, list[tuple[int, _Place, str]]] = defaultdict(list)
        self._escaped = False

    def add(self, tensor: torch.Tensor) -> int:
        number = len(self.tape.values)
        self.tape.values.append(tensor)
        self._numbers[id(tensor)] = tensor, number
        self._sharing[_memory(tensor)].append(number)
        return number

    def number(self, tensor: torch.Tensor) -> int | None:
        """The tensor's present value, or None for a constant. A write through a view makes a new one."""
        _, number = self._numbers.get(id(tensor), (None, None))
        since = -1 if number is None else number
        for written, place, layer in self._writes.get(_memory(tensor), ()):
            if written > since:
                before = tensor.clone() if number is None else Value(number)
                call = Call(layer, _overwrite, (before, _Place.of(tensor), Value(written), place), {})
                inputs = [written] if number is None else [number, written]
                number = self.add(tensor)
                self.tape.steps.append(Step(call, inputs, [number]))
        return number

    def run(self, call: Call) -> Any:
        given = tensors_in([call.args, call.kwargs])
        numbers = {id(tensor): number for tensor in given if (number := self.number(tensor)) is not None}
        written = call.written()
        for tensor in written:
            for number in self._sharing.pop(_memory(tensor), ()):
                self.tape.values[number] = self.tape.values[number].clone()
        if not numbers or call.operator.endswith("_like") or call.operator.startswith("new_"):
            result = self._execute(call)
            self._note_constants(call, given, tensors_in(result))
            return result
        step = self._step_of(call, given, numbers)
        result = self._execute(call)
        made = tensors_in(result)
        if made and (written or made[0] is not given[0]):
            self._note_step(step, call, made)
        if call.operator in ("item", "_local_scalar_dense", *LEAVING_TORCH):
            self._escaped |= not _is_integer(given[0])
        if not is_move(call) or call.operator == "copy_":
            self._note_writes(written, call.layer)
        return result

    def _step_of(self, call: Call, given: list[torch.Tensor], numbers: dict[int, int]) -> Step:
        """The step as far as it is known before the call, which may change its constants."""
        args, kwargs = tree_map_only(
            torch.Tensor, lambda t: Value(numbers[id(t)]) if id(t) in numbers else t, (call.args, call.kwargs)
        )
        kept = _sparing(replace(call, args=args, kwargs=kwargs))
        rounded = [self._rounded[id(tensor)] for tensor in given if id(tensor) in self._rounded]
        may_draw = call.is_dispatched and torch.Tag.nondeterministic_seeded in call.function.tags
        state = torch.get_rng_state() if may_draw else None
        return Step(kept, list(numbers.values()), [], call.is_quantized, rounded, self._escaped, state)

    def _note_step(self, step: Step, call: Call, made: list[torch.Tensor]) -> None:
        step.call.meant = call.meant
        if step.random_state is not None and step.random_state.equal(torch.get_rng_state()):
            step = replace(step, random_state=None)
        self.tape.steps.append(step)
        keeps_grid = is_move(call) or call.operator.startswith("max_pool")
        source, moved = self.tape.values[step.inputs[0]], self.tape.grids.get(step.inputs[0])
        for tensor in made:
            step.outputs.append(self.add(tensor))
            inherits = keeps_grid and moved and not moved.scale.ndim and tensor.dtype == source.dtype
            if grid := result_grid(call, tensor) or (moved if inherits else None):
                self.tape.grids[step.outputs[-1]] = grid

    def _note_writes(self, written: list[torch.Tensor], layer: str) -> None:
        for tensor in written:
            if id(tensor) in self._numbers and _memory(tensor):
                self._writes[_memory(tensor)].append((self._numbers[id(tensor)][1], _Place.of(tensor), layer))

    def _note_constants(self, call: Call, given: list[torch.Tensor], made: list[torch.Tensor]) -> None:
        from_rounded = any(id(each) in self._rounded or each.dtype in CODES for each in given)
        if is_conversion(call) or from_rounded or any(map(is_torchao, given)):
            for tensor in made:
                if not any(tensor is each for each in given):
                    self._rounded[id(tensor)] = (
                        tensor,
                        result_grid(call, tensor) if call.meant is None else None,
                    )


def _memory(tensor: torch.Tensor) -> int:
    """Identifies the storage, and is 0 for a tensor that has none of its own."""
    return 0 if tensor.layout != torch.strided or is_torchao(tensor) else tensor.untyped_storage()._cdata


@dataclass(frozen=True)
class _Place:
    """Where a tensor lies in its storage."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    length: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Place":
        length = tensor.untyped_storage().nbytes() // tensor.element_size()
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), length)

    def within(self, memory: torch.Tensor) -> torch.Tensor:
        return memory.as_strided(self.size, self.stride, self.offset)


def _overwrite(tensor: torch.Tensor, place: _Place, written: torch.Tensor, there: _Place) -> torch.Tensor:
    """What a tensor holds once another view of its storage has been written to."""
    if tensor.is_quantized:
        integers = _overwrite(tensor.int_repr(), place, written.int_repr(), there)
        return torch._make_per_tensor_quantized_tensor(integers, tensor.q_scale(), tensor.q_zero_point())
    memory = tensor.new_zeros(place.length)
    memory[place.within(torch.arange(place.length))] = tensor
    there.within(memory).copy_(written)
    return place.within(memory)
