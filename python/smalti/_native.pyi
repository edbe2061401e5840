import enum
from collections.abc import Sequence
from typing import Any, Protocol, TypedDict

# Chips: see target/chips.h and figures.h

class Fitted:
    hbm_share: float
    dma_seconds: float
    overlap: float
    model_scale: float
    schedule_scale: float
    xla_hbm_share: float
    xla_op_seconds: float

class Calibrated:
    step_latencies: float
    random_cycles: float
    later_hop_seconds: float
    sparse_launch_seconds: float
    sort_cycles: float
    narrow_row_cycles: float

class Figures:
    calibrated: Calibrated
    hertz: float
    int8_speed_up: float
    float8_speed_up: float
    hbm_bytes_per_second: float
    link_bytes_per_second: float
    flops_per_second: float
    fitted: Fitted

class Chip:
    name: str
    device_kind: str
    generation: int
    cores_per_chip: int
    cores_per_device: int
    hbm_bytes: int
    usable_hbm_bytes: int
    vmem_bytes: int
    default_scoped_vmem_bytes: int
    product_name: str
    cloud_name: str
    libtpu_family: str
    has_one_chip_slice: bool
    pci_device_id: int

HOP_SECONDS: float
MOST_HBM_SHARE: float
MOST_SPANS: int  # Of one timeline.

def chips() -> list[Chip]: ...
def figures_of(chip: Chip, /) -> Figures | None: ...

# Findings

class Frame:
    file: str
    line: int
    column: int
    def __init__(
        self, file: str, line: int, column: int, end_line: int, end_column: int, /
    ) -> None: ...

class SourceError:
    message: str
    frames: list[Frame]

class Label:
    file: str
    line: int
    column: int
    def __init__(self, frame: Frame, text: str, /) -> None: ...

class Finding:
    kind: str
    is_error: bool
    kernel: str
    message: str
    accepted_because: str
    labels: list[Label]
    grid_point: list[int] | None
    def add_note(self, note: str, /) -> None: ...
    def render(self, color: bool, /) -> str: ...

def make_finding(
    kind: str, is_error: bool, kernel: str, message: str, labels: Sequence[Label], help: str, /
) -> Finding: ...
def can_be_accepted(kind: str, /) -> bool: ...
def check_acceptance(text: str, /) -> None: ...  # These two raise ValueError.
def check_breakpoint(text: str, /) -> None: ...
def register_source(file: str, text: str, /) -> None: ...  # For what is in no file.
def default_checks() -> int: ...  # A bit for each kind of finding.
def parse_checks(text: str) -> int: ...

# The store of findings: see python/native/process/finding_store.h

class Entry:
    finding: Finding
    unseen: bool
    was_raised: bool
    tpu: str
    device: int

class KernelCalls:
    name: str
    tpu: str
    calls: int

# The caller of the first raises it, if it is an error. One that `accept` has marked is kept apart.
def record(finding: Finding, tpu: str, /, device: int = 0) -> None: ...
def record_unseen(finding: Finding, tpu: str, /, device: int = 0) -> None: ...
def accept(finding: Finding, accept: str, /) -> bool: ...  # One item on each line.
def is_accepted(finding: Finding, accept: str, /) -> bool: ...
def set_has_baseline(has: bool, /) -> None: ...
def count_calls(kernel: str, tpu: str, calls: int, /) -> None: ...
def set_forwards(forwards: bool, /) -> None: ...
def take_news() -> tuple[list[Entry], list[KernelCalls]]: ...
def mark_seen(message: str, /) -> list[Entry]: ...
def take_deferred() -> str: ...
def entries() -> list[Entry]: ...
def accepted() -> list[Entry]: ...
def kernels() -> list[KernelCalls]: ...
def races_found() -> int: ...
def record_leftover_barriers(tpu: str, /) -> None: ...
def show_warnings_again() -> None: ...
def clear() -> None: ...

# Coverage: see CountedBlock in interp/machine/program.h

_Lines = tuple[tuple[str, int, int], ...]

def blocks_of(
    digest: str, source: str, origin: str, chip: Chip, /
) -> list[tuple[int, _Lines, list[_Lines]]]: ...
def take_block_counts() -> dict[str, list[int]]: ...

# Kernels: see lowering/custom_call.h

class SideEffects(enum.Enum):
    PURE = 0
    DATAFLOW_SIDE_EFFECTING = 1
    SIDE_EFFECTING = 2

class CallArray:
    shape: list[int]
    element_type: str
    memory_space: str
    name: str
    semaphores: str
    def __init__(self, shape: Sequence[int], element_type: str, memory_space: str, /) -> None: ...

class CustomCall:
    kernel_name: str
    backend_config: str
    side_effects: SideEffects
    metadata: str
    operands: Sequence[CallArray]
    results: Sequence[CallArray]
    aliases: Sequence[tuple[int, int]]
    call_site: Sequence[Frame]

NEWEST_MOSAIC_VERSION: int

def describe_kernel(source: str, name: str, /) -> CustomCall | SourceError: ...
def export_mosaic(
    source: str, name: str, version: int, optimize: bool, /
) -> CustomCall | SourceError: ...  # In that version, or the newest that Smalti writes.
def import_mosaic(mosaic: str, call: CustomCall, /) -> str | Finding: ...
def plan(digest: str, source: str, name: str, chip: Chip, /) -> bool | Finding:
    """Whether the kernel needs the pod, unless it cannot run."""

NEWEST_JAX_OF_RULES: str

class Rule:
    name: str
    condition: str
    chips: list[str]
    is_for_sparse_core: bool
    is_certain: bool
    message: str
    remedy: str
    evidence: str
    last_libtpu: str

class Refusal:
    finding: Finding  # Its help goes by the runs so far.
    rule: str
    cites_op: bool
    words: str  # The compiler's own, if the finding does not have them.
    has_unseen_index: bool  # Running the kernel would show whether a promise about it is true.
    def as_warning(self, note: str, /) -> Refusal: ...

class MemoryFit:
    vmem_bytes: int  # With an estimate of the spills. Both are 0 for a SparseCore's kernel.
    vmem_limit_bytes: int
    of_buffers: list[Refusal]
    of_values: list[Refusal]

def rules() -> list[Rule]: ...
def refusals_of(digest: str, source: str, name: str, chip: Chip, /) -> list[Refusal]: ...
def memory_fit_of(
    digest: str, source: str, name: str, chip: Chip, scoped_vmem_bytes: int, /
) -> MemoryFit: ...
def use_poison(element_type: str, /) -> int | None: ...  # Its bits, if the type can spare any.
def use_poison_period(element_type: str, /) -> list[int]: ...
def kernel_handler() -> object: ...
def math_handler() -> object: ...
def fill_handler() -> object: ...
def dot_handler() -> object: ...

MAX_DOT_RANK: int  # Of each operand of that handler.

# Timing: see interp/timing/

class Profile(TypedDict):  # Only for type checkers.
    kernel: str
    site: tuple[str, int]
    is_sparse: bool
    is_dry: bool
    seconds: float
    launch_seconds: float
    path_seconds: float
    latency_seconds: float
    matrix_at_peak: float
    matrix_in_longer_blocks: float
    matrix_in_narrower_type: float
    most_hops: int
    grid: list[int]
    windows: list[tuple[str, bool, int, int, int, int, int]]
    vmem_limit_bytes: int
    cores: int
    steps: int
    step_seconds: float
    busy_seconds: dict[str, float]
    bound_seconds: dict[str, float]
    dma_stall_seconds: float
    peer_stall_seconds: float
    hbm_seconds: float
    link_seconds: float
    flops: float
    hbm_bytes: int
    link_bytes: int
    vmem_bytes: int
    spilled_bytes: int
    live_lines: list[tuple[str, int]]
    lines: list[tuple[tuple[str, int], float, float]]
    traffic: dict[str, tuple[int, int, int, int]]
    spans: list[tuple[str, int, tuple[str, int], int, float, float, str]]
    has_all_spans: bool

class DryKernel:
    needs: list[bool]  # For each operand.
    needs_pod: bool
    def run(
        self,
        chip: Chip,
        figures: Figures,
        schedule: Sequence[int],
        devices: Sequence[tuple[int, Sequence[bytes]]],  # Each one's place, and needed operands.
        torus: Sequence[int],
        most_spans: int,
        /,
    ) -> list[Profile] | Finding: ...

def plan_dry(source: str, name: str, chip: Chip, figures: Figures, /) -> DryKernel | Finding: ...
def label_segments(source: str, name: str, /) -> str | Finding: ...
def note_handler() -> object: ...
def take_notes(
    prediction: int, /
) -> dict[tuple[int, int], list[tuple[tuple[bytes, ...], int]]]: ...

# Tracing: see python/native/binding/tracing.cc, and kernel_graph.py for the tuples

class TracedRun:
    is_full: bool
    def buffers(self) -> list[tuple[Any, ...]]: ...
    def node(self, number: int, /) -> tuple[Any, ...]: ...
    def values_at(self, node: int, operand: int, indices: bytes, /) -> bytes: ...
    def writers_at(self, buffer: int, offsets: bytes, /) -> bytes: ...
    def writes_elsewhere(self, write: int, after: int, before: int, /) -> bool: ...

class TracedKernel:
    def flows(self) -> dict[int, tuple[Any, ...]]: ...
    def index_maps(self) -> list[tuple[int, tuple[int, ...], Sequence[tuple[str, int]]]]: ...
    def run(
        self,
        chip: Chip,
        numerics: str,
        gathers_wrap: bool,
        seed: int,
        devices: Sequence[tuple[int, Sequence[bytes]]],
        earlier: TracedRun | None,
        roots: Sequence[int],
        /,
    ) -> TracedRun | Finding: ...

def plan_traced(source: str, name: str, /) -> TracedKernel | Finding: ...

# Debugging: see python/native/process/debugger.cc

_Stack = tuple[tuple[str, int, int, int], ...]  # Files, lines and columns, the outermost first.
_Contents = tuple[str, list[int], bytes]  # An element type and a shape, too.

class Pause:
    """It is valid only while the kernel is stopped."""

    kernel: str
    core: str
    device: int
    grid: list[int]
    grid_point: list[int]
    pipeline_point: list[int]
    stack: _Stack
    fresh_frames: int
    breakpoints: list[str]
    error: Finding | None
    def lines(self) -> set[tuple[str, int]]: ...
    def refs(self) -> list[tuple[str, _Contents, bool, list[int] | None, list[str]]]: ...
    def values(self) -> list[tuple[int, _Stack, int, bool, str]]: ...
    def value(self, number: int, /) -> _Contents: ...

def stop_at_every_line(wanted: bool, /) -> None: ...

# The job: see python/native/process/job.h

class Contact:
    def __init__(self, endpoint: str, key: str, /) -> None: ...
    @property
    def endpoint(self) -> str: ...
    @property
    def key(self) -> str: ...

def listen(address: str, /) -> Contact: ...
def connect(host: int, contacts: Sequence[Contact], /) -> None: ...
def leave(failed: bool, /) -> None: ...
def disconnect() -> None: ...
def number_devices_from(first_id: int, first_number: int, /) -> None: ...
def host_lost(host: int, how: str, /) -> Finding: ...

# The process: see python/native/process/activity.h, signals.h and listener.h

class _Listener(Protocol):
    def on_print(self, line: str, /) -> None: ...
    def on_finding(self, entry: Entry, /) -> None: ...
    def on_pause(self, pause: Pause, /) -> None: ...
    def on_breakpoint_found(self, place: str, /) -> None: ...
    def on_host_ended(self, host: int, how: str, /) -> None: ...
    def on_profile(self, digest: str, tpu: str, device: int, profile: Profile, /) -> None: ...
    def on_kernel(self) -> None: ...
    def on_call_ended(self) -> None: ...
    def on_signal(self, number: int, /) -> None: ...
    def reason_in_baseline(self, finding: Finding, /) -> str: ...

def set_usable_cores(cores: int, /) -> None: ...
def set_listener(listener: _Listener, /) -> None: ...
def chain_interrupt_handler() -> None: ...
def chain_signal_handler(number: int, /) -> None: ...
def take_signal(number: int, /) -> bool: ...
def catch_termination() -> None: ...
def set_last_words_file(descriptor: int, /) -> None: ...
def interrupt_kernels() -> None: ...
def wait_for_kernels() -> None: ...
def stop_kernels() -> None: ...
def begin_host_work() -> None: ...  # Until its end, the process does not count as idle.
def end_host_work() -> None: ...
def parts_run_split() -> int: ...  # How many parts of grids threads have shared so far.
def fail_at_exit() -> None: ...
def keep_freed_memory() -> None: ...
def instruction_set() -> str: ...
