"""A long call on a matcher lets other threads run, and a quick one does not pay for that."""

import sys
import threading

import pytest

import maskahead as ma
from tests.core.test_shortcuts import AWKWARD
from tests.support import allowed

TOKENS = [AWKWARD.token_bytes(token) for token in range(AWKWARD.size)]
EMPTY_BUT_NOT_PLAINLY = "(?=[ab]*a[ab]{11}c)[ab]*b[ab]{11}c"


@pytest.fixture(autouse=True)
def no_thread_is_interrupted():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(interval)


def lets_others_run(call):
    begun, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(begun.wait()))
    other.start()
    begun.set()
    call()
    ran_meanwhile = bool(ran)
    other.join()
    return ran_meanwhile


def cold_matcher(pattern):
    return ma.compile(ma.regex(pattern), ma.Vocabulary(TOKENS)).matcher()


CALLS = {
    "fill_mask": lambda matcher, mask: matcher.fill_mask(mask),
    "accept": lambda matcher, mask: matcher.accept(ord("y")),
    "forced_bytes": lambda matcher, mask: matcher.cursor.forced_bytes(),
    "completion": lambda matcher, mask: matcher.cursor.completion(),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_cold_call_lets_go_of_the_gil_and_a_cached_one_keeps_it(name):
    mask = AWKWARD.new_mask()
    for _ in range(20):  # the other thread also needs a core in time
        matcher = cold_matcher(f"x|y{EMPTY_BUT_NOT_PLAINLY}")
        if lets_others_run(lambda: CALLS[name](matcher, mask)):  # noqa: B023
            break
    else:
        pytest.fail("no other thread ran")
    assert not lets_others_run(lambda: [CALLS[name](matcher, mask) for _ in range(2000)])


def test_waiting_for_another_threads_call_lets_go_of_the_gil():
    for _ in range(20):
        matcher = cold_matcher(f"x|y{EMPTY_BUT_NOT_PLAINLY}")
        filling = threading.Thread(target=matcher.fill_mask, args=(AWKWARD.new_mask(),))
        filling.start()
        waited_without_it = lets_others_run(matcher.fork)
        filling.join()
        assert allowed(matcher) == {ord("x")}
        if waited_without_it:
            return
    pytest.fail("no other thread ran")
