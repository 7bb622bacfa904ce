"""Each misuse gets its stated answer, and prints its rule and no other."""

import ctypes
import os
import threading
from ctypes import addressof, byref, c_uint64

import pytest
from standin_client import (
    DATA_BUFFER,
    DRIVER,
    KERNEL,
    MODE,
    PERIOD,
    RESOURCE,
    STALL_REASONS,
    START_STOP,
    STATE,
    Callback,
    Client,
    SampleBuffer,
    words,
)
from standin_harness import attempt, run

CASES = []


def misuse(rule, answer, **profile):
    def register(commit):
        CASES.append(pytest.param(commit, rule, answer, profile, id=f"{rule}-{commit.__name__}-{answer}"))
        return commit

    return register


def ignore(*_):
    pass


def try_to_subscribe(client):
    return client.status("cuptiSubscribe", byref(c_uint64()), Callback(ignore), 0)


@misuse("7.6", 39, faults=["subscriber_taken"])
def call_after_refusal(client):
    status = try_to_subscribe(client)
    client.get("cuptiGetTimestamp")
    return status


@misuse("7.7", 39, cupti_version=130301)
@misuse("7.7", 14, cupti_version=130301, faults=["mixed_calls_not_compatible"])
def mixed_dialects(client):
    client.subscribe(ignore)
    return client.trace().status("cuptiActivityEnable_v2", client.subscriber, KERNEL, 0)


@misuse("7.8", [1] * 4, cupti_version=18)
def unknown_ids(client):
    client.subscribe(ignore)
    known = client.subscriber
    wrong = [(known + 8, DRIVER, 307), (known, 9, 1), (known, DRIVER, 720), (known, STATE, 1)]
    return [client.status("cuptiEnableCallback", 1, *arguments) for arguments in wrong]


@misuse("7.9", [1] * 6)
def bad_blocks(client):
    context = client.start().context
    blocks = [0, words(0, 0, context), words(16, 0, context), words(32, 0, context), words(24, 8, context)]
    return [client.status("cuptiPCSamplingEnable", block) for block in [*blocks, words(24, 0, 0)]]


@misuse("7.10", 0)
def reasons_before_enable(client):
    return client.start().reason_count()


@misuse("7.11", [7, 7, 7, 7])
def out_of_order(client):
    answers = [client.start().sampling("GetData", 0), client.configure(PERIOD, 12)[0]]
    answers.append(client.sample().work().configure(PERIOD, 12)[0])
    client.sampling("Disable")
    return [*answers, client.get_data()]


@misuse("7.12", [(7, 7)] * 4 + [(1, 1)])
def bad_attributes(client):
    index = words(9999)
    attributes = [(PERIOD, 4), (PERIOD, 32), (MODE, 3), (STALL_REASONS, 1, addressof(index)), (77, 1)]
    client.start().sample()
    return [client.configure(*attribute) for attribute in attributes]


@misuse("7.13", [7, 7])
def start_without_control(client):
    return [client.start().sample().sampling("Start"), client.sampling("Stop")]


@misuse("7.13", [0, 7, 0, 7])
def start_and_stop_twice(client):
    client.start().sample({START_STOP: 1})
    return [client.sampling(call) for call in ("Start", "Start", "Stop", "Stop")]


@misuse("7.14", 7)
@misuse("7.14", 26, faults=["second_context_busy"])
def second_context(client):
    return client.start().sample().start().sampling("Enable")


@misuse("7.15", 3)
def destroyed_context(client):
    client.start().sample().call("cuCtxDestroy_v2", client.context)
    return client.get_data()


@misuse("7.16", 1)
@misuse("7.16", 1, cupti_version=21)
def wrong_stride(client):
    client.start().sample().work()
    client.target = SampleBuffer(stride=56 + 64 - client.stride)
    return client.get_data()


@misuse("7.16", 1)
def short_stall_arrays(client):
    client.start().sample().work().target = SampleBuffer(reasons=4)
    return client.get_data()


@misuse("7.16", 1)
def no_configuration_buffer(client):
    client.start().sampling("Enable")
    return client.sampling("GetData", client.keep(SampleBuffer()).address)


@misuse("7.16", 1)
def freed_configuration_buffer(client):
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    header = libc.malloc(80)
    ctypes.memmove(header, client.start().sample().configuration.address, 80)
    client.configure(DATA_BUFFER, header)
    libc.free(c_uint64(header))
    return client.sampling("Disable")


@misuse("7.17", 0)
def one_buffer_for_both(client):
    return client.start().sample().sampling("GetData", client.configuration.address)


@misuse("7.18", ({}, 90))
def unload_without_draining(client):
    client.start().sample().work(2).call("cuModuleUnload", client.module)
    return client.drain(), client.target.header[3]


@misuse("7.18", 0)
def destroy_without_draining(client):
    return client.start().sample().work().status("cuCtxDestroy_v2", client.context)


def in_threads(count, target):
    threads = [threading.Thread(target=target) for _ in range(count)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]


@misuse("7.19", None)
def two_drains_at_once(client):
    client.start().sample()
    in_threads(4, lambda: [client.get_data() for _ in range(100)])


@misuse("7.19", None, faults=["module_race=60000"])
def drain_after_a_module_event(client):
    in_threads(1, client.start().sample().get_data)


@misuse("7.20", 0)
def stop_under_load(client):
    client.start().sample({START_STOP: 1}).sampling("Start")
    client.launch()
    return client.sampling("Stop")


@misuse("7.21", ["alpha", "alpha"])
def free_a_kernel_name(client):
    client.trace().start().work().flush()
    ctypes.CDLL(None).free(c_uint64(client.name_address))
    client.flush()
    return [kernel.name for kernel in client.work().flush()]


@misuse("7.22", [800])
def cuda_in_a_callback(client):
    answers = []
    client.subscribe(lambda *_: answers.append(client.status("cuCtxGetCurrent", words(0))), (RESOURCE, 1))
    client.start()
    return answers


@misuse("7.22", [900, 901])
def synchronize_during_capture(client):
    client.start().call("cuStreamBeginCapture_v2", client.stream, 0)
    return [client.status("cuCtxSynchronize"), client.status("cuStreamEndCapture", client.stream, words(0))]


@misuse("7.23", 7)
def flush_before_registering(client):
    return client.status("cuptiActivityFlushAll", 0)


@misuse("7.23", [7])
def flush_in_a_resource_callback(client):
    answers = []
    client.trace().subscribe(lambda *_: answers.append(client.status("cuptiActivityFlushAll", 0)), (RESOURCE, 1))
    client.start()
    return answers


@misuse("7.24", 1)
def null_buffer_callback(client):
    return client.status("cuptiActivityRegisterCallbacks", 0, 0)


@misuse("7.24", 3, cupti_version=26)
def decline_a_buffer(client):
    return client.trace(supply=lambda: 0).start().work(3).get("cuptiActivityGetNumDroppedRecords", 0, 0, ...)


@misuse("7.24", [])
def misaligned_buffer(client):
    return client.trace(supply=lambda: addressof(client.keep(words(*[0] * 520))) + 4).start().work().flush()


@misuse("7.24", 1)
def buffer_lent_twice(client):
    buffer = words(*[0] * 512)
    in_threads(1, client.trace(supply=lambda: addressof(buffer)).start().work().launch)
    return len(client.flush())


@misuse("7.25", 21, cupti_version=24)
def unknown_kind(client):
    return client.status("cuptiActivityEnable", 54)


@misuse("7.25", [(0, 0)])
def serial_kernel_kind(client):
    client.trace(3).start().replay(client.capture("alpha"))
    return [(kernel.start, kernel.end) for kernel in client.flush()]


@misuse("7.25", {})
def serialized_sampling_of_a_graph(client):
    client.start().sample({MODE: 2}).replay(client.capture("alpha"))
    return client.work(0).drain()


@misuse("7.26", 14, cupti_version=24)
@misuse("7.26", 0, cupti_version=24, faults=["tracing_silences_sampling"])
def both_on_an_old_release(client):
    return client.trace().start().sampling("Enable")


@misuse("7.27", 27)
def finalize(client):
    return client.status("cuptiFinalize")


@misuse("7.27", 0)
def late_timestamp_callback(client):
    return client.start().status("cuptiActivityRegisterTimestampCallback", Callback(ignore))


@misuse("7.27", 15 + 3)
def call_in_a_forked_child(client):
    client.trace().start().work()
    child = os.fork()
    if child == 0:
        os._exit(client.status("cuptiActivityFlushAll", 0) + client.status("cuCtxSynchronize"))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize(("commit", "rule", "answer", "profile"), CASES)
def test_misuse(commit, rule, answer, profile):
    outcome = attempt(lambda: commit(Client()), **profile)
    assert (outcome.value, outcome.rules) == (answer, {rule})


def test_a_second_subscriber_is_refused_until_the_first_leaves():
    def scenario():
        client = Client()
        client.subscribe(ignore)
        refused = try_to_subscribe(client)
        client.call("cuptiUnsubscribe", client.subscriber)
        return refused, try_to_subscribe(client)

    assert run(scenario) == (39, 0)


def test_an_api_callback_may_synchronize_and_flush():
    def scenario():
        client, answers = Client().trace().start(), []
        client.subscribe(
            lambda *_: answers.append((client.status("cuCtxSynchronize"), len(client.flush()))), (DRIVER, 307)
        )
        client.launch()
        return answers

    assert run(scenario) == [(0, 0), (0, 1)]


def test_a_child_forked_before_the_driver_starts_can_start_it():
    def scenario():
        client = Client()
        client.subscribe(ignore)
        child = os.fork()
        if child == 0:
            os._exit(client.status("cuInit", 0))
        return os.waitpid(child, 0)[1]

    assert run(scenario) == 0
