"""Every run here would take hours if it were not stopped."""

import signal

import pytest

from support.interfaces import ENDLESS, finish, start_python

# A test runner that was started in the background passes SIGINT on as ignored.
PRELUDE = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
"""
WITH_LLM = f"""{PRELUDE}
import os, threading
from onekernel import LLM, SamplingParams
llm = LLM(sys.argv[1], device=sys.argv[2])
forever = SamplingParams(max_tokens=None, temperature=0)

def go_on():
    print(llm.generate("a", SamplingParams(max_tokens=4, temperature=0))[0].text)
"""
# The signal's timer starts when the call has reached the engine, however long it takes to get there.
SIGINT_DURING = """
class Engine:
    def __getattr__(self, name):
        llm._engine = engine
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        return getattr(engine, name)

engine, llm._engine = llm._engine, Engine()
try:
    {}
except KeyboardInterrupt:
    go_on()
"""


def run_script(body, endless, device):
    outcome = finish(start_python("-c", WITH_LLM + body, endless, device))
    return outcome.status, outcome.out, outcome.err


@pytest.mark.parametrize(
    "call",
    [
        pytest.param("llm.generate('a', forever)", id="decoding"),
        pytest.param("llm.generate('a', SamplingParams(max_tokens=None, ignore_eos=True))", id="sampling"),
        pytest.param(f"llm.generate([[97] * {ENDLESS - 1}], forever)", id="prompt"),
        pytest.param(f"llm.logits([97] * {ENDLESS})", id="logits"),
    ],
)
def test_ctrl_c_stops_a_call_and_the_next_one_works(endless, device, call):
    assert run_script(SIGINT_DURING.format(call), endless, device) == (0, "bcab\n", "")


def test_tokens_arrive_while_the_launch_runs_and_closing_the_stream_ends_it(endless, device):
    body = "stream = llm.stream('a', forever); print(next(stream), next(stream)); stream.close(); go_on()"
    assert run_script(body, endless, device) == (0, "b c\nbcab\n", "")


def test_a_stop_string_ends_the_launch(endless, device):
    body = "forever.stop = 'ab'; print(llm.generate('a', forever)[0].text); go_on()"
    assert run_script(body, endless, device) == (0, "bc\nbcab\n", "")


def test_a_program_can_end_with_a_stream_still_open(endless, device):
    body = "stream = llm.stream('a', forever); print(next(stream))"
    assert run_script(body, endless, device) == (0, "b\n", "")


def test_a_program_can_end_while_a_daemon_thread_generates(endless, device):
    body = """
stream = llm.stream("a", forever)
print(next(stream))
threading.Thread(target=llm.generate, args=["a", forever], daemon=True).start()
threading.Thread(target=list, args=[stream], daemon=True).start()
threading.Event().wait(0.1)
"""
    assert run_script(body, endless, device) == (0, "b\n", "")


@pytest.fixture
def running(endless, device):
    script = f"{PRELUDE}\nfrom onekernel.cli import main\nsys.exit(main())"
    command = ["run", endless, "--raw", "--prompt", "a", "--max-tokens", ENDLESS, "--device", device]
    with start_python("-c", script, *command) as process:
        try:
            assert process.stdout.read(3) == b"bca"
            yield process
        finally:
            process.kill()


def test_ctrl_c_ends_the_command_quietly(running):
    running.send_signal(signal.SIGINT)
    outcome = finish(running)
    assert outcome.status == 130
    assert "Traceback" not in outcome.err


def test_a_closed_pipe_ends_the_command_quietly(running):
    running.stdout.close()
    outcome = finish(running)
    assert outcome.status == 1
    assert "pipe" not in outcome.err.lower()
