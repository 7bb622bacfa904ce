"""The vLLM plugin: steps, ranks and modules from the workers, and requests from the scheduler."""

import functools
import importlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pping_cupti import _library, _modules
from pping_cupti.plugins import module_sizes, pytorch, vllm_compiled, vllm_model
from pping_cupti.plugins.annotations import Annotator
from pping_cupti.plugins.hooks import Feature
from pping_cupti.plugins.idleness import Idleness
from pping_cupti.plugins.lives import Lives
from pping_cupti.plugins.vllm_batches import BatchReader

#: vLLM tells each replica of a dense model that it is the only one, so their number is handed down in this variable.
_REPLICAS = "PPING_VLLM_REPLICAS"


@functools.cache
def register() -> None:
    """The entry point. vLLM calls it in each process that it spawns; forked ones inherit the hooks."""
    Feature("vLLM", "steps, ranks and requests are").attempt(_install)


def _install() -> None:
    _leave_a_distant_socket()
    if not (library := _library.find()):
        return
    # On SIGTERM vLLM kills its workers at once, with the records that CUPTI still holds, unless this is set. The value
    # is vLLM's default, and is not part of the compile cache's key.
    os.environ.setdefault("VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS", "5")
    annotator = Annotator(library)
    wrapper_class = importlib.import_module("vllm.v1.worker.worker_base").WorkerWrapperBase
    _Worker(annotator).hook(wrapper_class)
    # Every executor calls this in each worker, which then often ends without its exit handlers.
    if hasattr(wrapper_class, "shutdown"):
        Feature("vLLM", "the final read of PC samples is").before(
            wrapper_class, "shutdown", lambda *_, **__: library.flush()
        )
    _Scheduler(annotator).hook()
    _Pauses(annotator).hook()
    _modules.sizes.is_left_to_engine = True
    pytorch.register()
    vllm_compiled.hook()
    role = Feature("vLLM", "the API server's role is")
    role.when_imported(
        "vllm.v1.engine.async_llm",
        lambda module: role.after(module.AsyncLLM, "__init__", lambda *_, **__: annotator.identify("api server")),
    )
    replicas = Feature("vLLM", "the number of replicas is")
    replicas.when_imported(
        "vllm.engine.arg_utils", lambda module: replicas.after(module.EngineArgs, "create_engine_config", _hand_down)
    )


def _hand_down(arguments: Any, config: Any, *_: object, **__: object) -> None:
    if (replicas := config.parallel_config.data_parallel_size) > 1 or _REPLICAS in os.environ:
        os.environ[_REPLICAS] = str(replicas)


def _leave_a_distant_socket() -> None:
    """Ray copies the launcher's private socket to other hosts, whose workers must find their own `pping collect`."""
    host, _, socket = os.environ.get("PPING_PRIVATE_SOCKET", "").partition(":")
    if socket == os.environ.get("PPING_SOCKET") and host != os.uname().nodename:
        del os.environ["PPING_SOCKET"]


def _surround(wrapper_class: type, name: str, around: Callable[..., Any]) -> None:
    """Makes the method `around(wrapper, original, *args, **kwargs)`, even if the wrapper only forwards it.

    Ray pickles the functions of its actor's class, by name if the unpatched class has that name too. Ours cannot be
    pickled in any other way, so a name that the class lacks becomes a property.
    """

    def forward(wrapper: Any) -> Callable[..., Any]:
        return functools.partial(around, wrapper, getattr(wrapper.worker, name))

    def method(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        return around(wrapper, original.__get__(wrapper), *args, **kwargs)

    original: Any = getattr(wrapper_class, name, None)
    setattr(wrapper_class, name, functools.wraps(original)(method) if original else property(forward))


def _name_models(worker: Any) -> None:
    """The served model comes first, so that the layers which a draft model borrows keep its names."""
    _modules.name_model(worker.get_model())
    if (draft := getattr(getattr(worker, "model_runner", None), "get_draft_model", lambda: None)()) is not None:
        _modules.name_model(draft)


class _Worker:
    def __init__(self, annotator: Annotator) -> None:
        self._annotator, self._reader = annotator, BatchReader()
        self._steps, self._ranks = Feature("vLLM", "steps are"), Feature("vLLM", "ranks are")
        self._sizes = Feature("vLLM", "the model's roofline is")
        self._names = Feature("vLLM", "the names of modules are")
        self._padding = Feature("vLLM", "padded tokens are")
        self._is_introduced, self._states_ids = False, True
        self._is_last_stage = True

    def hook(self, wrapper_class: Any) -> None:
        if not hasattr(wrapper_class, "execute_model"):
            raise AttributeError("WorkerWrapperBase.execute_model")
        _surround(wrapper_class, "execute_model", self._execute)
        _surround(wrapper_class, "sample_tokens", self._sample)
        _surround(wrapper_class, "execute_dummy_batch", self._idle)
        _surround(wrapper_class, "load_model", self._load)
        _surround(wrapper_class, "compile_or_warm_up_model", self._warm_up)
        # Not `init_worker`: a spawned worker is already inside it when it loads its plugins.
        if hasattr(wrapper_class, "init_device"):
            self._ranks.after(wrapper_class, "init_device", lambda wrapper, *_, **__: self._introduce(wrapper))

    def _load(self, wrapper: Any, load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = load(*args, **kwargs)
        self._names.attempt(_name_models, wrapper.worker)
        return result

    def _warm_up(self, wrapper: Any, warm_up: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """After this last part of the start, the weights and the KV cache have their final form."""
        result = warm_up(*args, **kwargs)
        self._sizes.attempt(self._describe_modules, wrapper)
        return result

    def _describe_modules(self, wrapper: Any) -> None:
        if not self._is_introduced:
            self._ranks.attempt(self._introduce, wrapper)
        serving = vllm_model.serving(wrapper.worker, wrapper.vllm_config, self._is_last_stage)
        _modules.sizes.state(wrapper.worker.get_model(), serving)

    def _execute(self, wrapper: Any, execute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        can_sample = self._steps.attempt(self._begin, wrapper, *args, **kwargs)
        awaits_sampling = False
        try:
            output = execute(*args, **kwargs)
            if can_sample:
                self._padding.attempt(self._state_padding, wrapper.worker)
            awaits_sampling = bool(can_sample) and output is None
            return output
        finally:
            if not awaits_sampling:
                self._annotator.end_step()

    def _state_padding(self, worker: Any) -> None:
        """The runner keeps the step's inputs until it has sampled. The older runner keeps no count of them."""
        state = getattr(getattr(worker, "model_runner", None), "execute_model_state", None)
        if (inputs := getattr(state, "input_batch", None)) is not None:
            self._annotator.state_padding(inputs.num_tokens_after_padding)

    def _sample(self, wrapper: Any, sample: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return sample(*args, **kwargs)
        finally:
            self._annotator.end_step()

    def _idle(self, wrapper: Any, execute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # The older Ray executor's real steps are not seen, and would all seem to lie between these.
        if not hasattr(type(wrapper), "execute_model_ray"):
            self._steps.attempt(self._annotator.begin_idle_step)
        try:
            return execute(*args, **kwargs)
        finally:
            self._annotator.end_step()

    def _begin(self, wrapper: Any, scheduler_output: Any, *_: object, **__: object) -> bool:
        """Returns whether a step is open that `sample_tokens` may continue."""
        batch = self._reader.read(scheduler_output)
        if not self._is_introduced:
            self._ranks.attempt(self._introduce, wrapper)
        if batch is None:
            return False
        self._annotator.begin_step(batch, self._states_ids)
        held = vars(wrapper)
        # An earlier pipeline stage returns nothing either way, but is never asked to sample for a pooling model.
        pools = getattr(getattr(held.get("vllm_config"), "model_config", None), "runner_type", "") == "pooling"
        return hasattr(held.get("worker"), "sample_tokens") and not pools

    def _introduce(self, wrapper: Any) -> None:
        self._is_introduced = True
        # Through `vars`, because the wrapper forwards any name that it lacks.
        held = vars(wrapper)
        config = held.get("vllm_config")
        parallel = getattr(config, "parallel_config", None)
        kinds = ("tensor", "pipeline", "data", "prefill_context")
        tp, pp, dp, pcp = (getattr(parallel, f"{kind}_parallel_size", 1) for kind in kinds)
        self._annotator.expect_pipeline(pp)
        rank = getattr(held.get("worker"), "rank", held.get("global_rank", held.get("rpc_rank")))
        if rank is None:
            self._annotator.identify("worker")
        elif parallel is None:
            self._annotator.identify("worker", rank=rank)
        else:
            replicas = dp if dp > 1 else int(os.environ.get(_REPLICAS, 1))
            replica = getattr(parallel, "data_parallel_index", getattr(parallel, "data_parallel_rank", 0))
            size = tp * pcp * pp
            stage, within_stage = divmod(rank % size, tp * pcp)
            self._states_ids, self._is_last_stage = within_stage == 0, stage == pp - 1
            self._annotator.identify(
                "worker",
                rank=replica * size + rank % size,
                world_size=size * replicas if replica < replicas else None,
                parallel={"tp": within_stage % tp, "pp": stage, "dp": replica},
            )
        if hasattr(config, "model_config"):
            self._sizes.attempt(module_sizes.state_model, self._annotator, config.model_config, tp, pp, pcp)


class _Scheduler:
    """Each request has one scheduler, however many ranks and API servers there are."""

    def __init__(self, annotator: Annotator) -> None:
        self._annotator, self._lives, self._feature = annotator, Lives(annotator), Feature("vLLM", "requests are")
        self._turns_outputs = 0

    def hook(self) -> None:
        self._feature.when_imported("vllm.v1.core.sched.scheduler", self._patch)

    def _patch(self, module: ModuleType) -> None:
        observers: dict[str, Any] = {
            "__init__": lambda *_, **__: self._annotator.identify("engine core"),
            "schedule": self._scheduled,
            "update_from_output": self._updated,
            "_free_request": self._freed,
        }
        # Older releases preempt inside `schedule`.
        if hasattr(module.Scheduler, "_preempt_request"):
            observers["_preempt_request"] = self._preempted
        for method, observer in observers.items():
            self._feature.after(module.Scheduler, method, observer)
        self._feature.before(module.Scheduler, "add_request", self._adding)
        if hasattr(module.Scheduler, "_update_request_as_session"):
            self._feature.before(module.Scheduler, "_update_request_as_session", self._continuing)
            self._feature.after(module.Scheduler, "_update_request_as_session", self._continued)

    def _adding(self, scheduler: Any, request: Any, *_: object, **__: object) -> None:
        """Streamed input comes as further requests with the same id, of which the last is not resumable."""
        if (session := scheduler.requests.get(request.request_id)) is None:
            self._lives.arrived(request.request_id, request.num_prompt_tokens, int(request.arrival_time * 1e9))
        elif session.status.name == "WAITING_FOR_STREAMING_REQ" and not request.resumable:
            # vLLM is about to end it by aborting it.
            self._lives.ended(request.request_id, session.num_output_tokens, is_aborted=False)
        self._lives.flush()

    def _continuing(self, scheduler: Any, session: Any, *_: object, **__: object) -> None:
        self._turns_outputs = session.num_output_tokens

    def _continued(self, scheduler: Any, fits: bool | None, session: Any, update: Any, **_: object) -> None:
        if fits is not False:
            self._lives.continued(session.request_id, len(update.prompt_token_ids or ()), self._turns_outputs)

    def _scheduled(self, scheduler: Any, output: Any, *_: object, **__: object) -> None:
        self._lives.scheduled(new.req_id for new in output.scheduled_new_reqs)
        if getattr(scheduler, "connector", None) is not None:
            self._follow_transfers(scheduler)
        self._lives.flush()

    def _follow_transfers(self, scheduler: Any) -> None:
        """Older releases keep no set of the requests in transfer, so all that wait are looked at."""
        received = scheduler.finished_recving_kv_req_ids
        for request_id in getattr(scheduler, "_kv_transfer_req_ids", self._lives.queued):
            request = scheduler.requests.get(request_id)
            if request and request.status.name == "WAITING_FOR_REMOTE_KVS" and request_id not in received:
                self._lives.transfer_began(request_id)

    def _updated(self, scheduler: Any, *_: object, **__: object) -> None:
        if self._lives.transferring:
            for request_id in scheduler.finished_recving_kv_req_ids:
                self._lives.transfer_ended(request_id)
        for request_id in list(self._lives.prefilling):
            if request := scheduler.requests.get(request_id):
                self._lives.progressed(request_id, request.num_output_tokens)
        self._lives.flush()

    def _preempted(self, scheduler: Any, result: None, request: Any, *_: object, **__: object) -> None:
        self._lives.preempted(request.request_id, request.num_output_tokens)

    def _freed(self, scheduler: Any, result: object, request: Any, *_: object, **__: object) -> None:
        status, outputs = request.status.name, request.num_output_tokens
        # The API server is what sees a stop string, and it ends the request by aborting it.
        met_stop_string = outputs > 0 and bool(getattr(request.sampling_params, "stop", None))
        is_aborted = status == "FINISHED_ERROR" or (status == "FINISHED_ABORTED" and not met_stop_string)
        self._lives.ended(request.request_id, outputs, is_aborted)
        self._lives.flush()


class _Pauses:
    """A scheduler runs nothing while it is paused or asleep, or its requests wait for a KV cache, grammar or input."""

    def __init__(self, annotator: Annotator) -> None:
        self._idleness, self._feature = Idleness(annotator), Feature("vLLM", "the scheduler's pauses are")
        #: The latest batch with tokens, until its output has come.
        self._in_flight: object = None

    def hook(self) -> None:
        self._feature.when_imported("vllm.v1.core.sched.scheduler", self._patch)

    def _patch(self, module: ModuleType) -> None:
        self._feature.after(module.Scheduler, "add_request", self._added)
        self._feature.after(module.Scheduler, "schedule", self._scheduled)
        self._feature.after(module.Scheduler, "update_from_output", self._updated)
        if hasattr(module.Scheduler, "set_pause_state"):
            self._feature.after(module.Scheduler, "set_pause_state", self._switched)

    @staticmethod
    def _has_work(scheduler: Any) -> bool:
        """vLLM's own count leaves out the requests that are paused or wait for more input."""
        count = getattr(scheduler, "get_num_unfinished_requests", None)
        return bool(count() > 0 if count else scheduler.requests)

    def _added(self, scheduler: Any, result: None, request: Any, *_: object, **__: object) -> None:
        if self._has_work(scheduler):
            self._idleness.wake()
        elif request.request_id in scheduler.requests:
            self._idleness.hold()

    def _switched(self, scheduler: Any, *_: object, **__: object) -> None:
        if self._has_work(scheduler):
            self._idleness.wake()
        else:
            self._idleness.rest()

    def _scheduled(self, scheduler: Any, output: Any, *_: object, **__: object) -> None:
        if output.num_scheduled_tokens:
            self._in_flight = output
            self._idleness.wake()

    def _updated(self, scheduler: Any, result: object, scheduler_output: Any, *_: object, **__: object) -> None:
        if scheduler_output is self._in_flight:
            self._in_flight = None
        if not self._has_work(scheduler):
            self._idleness.rest()
        elif scheduler_output.num_scheduled_tokens:
            self._idleness.progress()
        elif self._in_flight is None and self._waits_for_others(scheduler):
            self._idleness.rest()

    @staticmethod
    def _waits_for_others(scheduler: Any) -> bool:
        """With a connector, a request in any state may wait for a lookup, or for blocks that a transfer holds."""
        if any(getattr(scheduler, name, None) is not None for name in ("connector", "ec_connector")):
            return True
        return all(request.status.name.startswith("WAITING_FOR_") for request in scheduler.requests.values())
