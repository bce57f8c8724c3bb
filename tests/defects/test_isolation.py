import os
import signal
import time
from concurrent.futures import Future

import pytest

from qtest.defects import Crashed, isolated
from qtest.defects.isolation import Worker


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def act(task):
    match task:
        case "abort":
            os.abort()
        case "exit":
            os._exit(0)
        case "hang":
            time.sleep(600)
    return os.getpid()


def test_each_task_gets_an_answer_whatever_became_of_the_one_before():
    with Worker(act) as worker:
        first, second, aborted, third, exited, last = worker.map(["", "", "abort", "", "exit", ""])
    assert first == second != os.getpid()
    assert len({first, third, last}) == 3
    assert (str(aborted), str(exited)) == ("SIGABRT", "exit status 0")


def test_a_hang_is_ended():
    with Worker(act, patience=0.2) as worker:
        assert [str(answer) for answer in worker.map(["hang"])] == ["hang"]


def test_the_child_serves_many_calls_and_is_gone_afterwards():
    with Worker(act) as worker:
        (pid,) = worker.map([""])
        assert worker.map([""]) == [pid]
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_isolated_returns_a_value_and_leaves_the_parent_alone():
    seen = []
    assert isolated(lambda: seen.append(1) or seen) == [1]
    assert not seen


def test_isolated_raises_what_the_child_raised():
    with pytest.raises(ZeroDivisionError) as raised:
        isolated(lambda: 1 / 0)
    assert "In the child process" in raised.value.__notes__[0]


def test_an_error_that_cannot_be_pickled_keeps_its_words():
    def fail():
        raise Unpicklable("two", "words")

    with pytest.raises(RuntimeError, match="Unpicklable: two words"):
        isolated(fail)


def test_isolated_names_the_signal():
    with pytest.raises(Crashed, match="SIGFPE"):
        isolated(lambda: signal.raise_signal(signal.SIGFPE))


def test_a_slow_batch_is_no_hang_while_answers_come():
    with Worker(time.sleep, patience=2) as worker:
        assert worker.map([0.25] * 10) == [None] * 10


def test_a_child_compiles_after_the_parent_has_started_inductors_threads():
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile

    def submitted():
        answer = AsyncCompile.submit(os.getpid)
        return answer.result() if isinstance(answer, Future) else answer

    with config.patch(compile_threads=2):
        assert submitted() == os.getpid()
        assert isolated(submitted, patience=30) != os.getpid()
