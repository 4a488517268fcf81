"""A process for each rank, as torchrun starts them. torch.distributed carries the launches, and no tensor."""

import atexit
import contextlib
import datetime
import os
import threading
from collections.abc import Iterator

from onekernel import _core
from onekernel._errors import Error, InputError, one_line
from onekernel._progress import log

# An idle server launches nothing, and the other ranks must outlast that.
_PATIENCE = datetime.timedelta(days=3650)


def rank_of_process(size: int) -> int | None:
    """None if this process runs all the ranks."""
    world = os.environ.get("WORLD_SIZE", "1")
    if size == 1 or world == "1" or "LOCAL_RANK" not in os.environ:
        return None
    if world != str(size) or os.environ.get("LOCAL_WORLD_SIZE", world) != world:
        raise InputError(
            f"tensor_parallel_size is {size}, and WORLD_SIZE is {one_line(world)}: "
            f"start torchrun on one machine, with --nproc-per-node {size}"
        )
    return int(os.environ["LOCAL_RANK"])


class Peers:
    """The core calls these methods. In rank 0, a thread sends on what the engine puts in the outbox."""

    _exists = False

    def __init__(self, rank: int) -> None:
        import torch.distributed as dist

        if Peers._exists:
            raise InputError(
                "under torchrun only one model can span the ranks, since the others serve it and exit"
            )
        Peers._exists = True
        self.rank = rank
        self.outbox = _core.Outbox()
        with _lost("the other ranks"):
            if not dist.is_initialized():
                dist.init_process_group("gloo")
            self._group = dist.new_group(backend="gloo", timeout=_PATIENCE)
        if rank == 0:
            sender = threading.Thread(target=self._send_all, name="onekernel ranks", daemon=True)
            sender.start()
            # These run last to first.
            atexit.register(sender.join, 5)
            atexit.register(self.outbox.close)

    def all_gather(self, own: bytes) -> list[bytes]:
        import torch.distributed as dist

        gathered = [b""] * dist.get_world_size()
        with _lost("another rank"):
            dist.all_gather_object(gathered, own, self._group)
        return gathered

    def receive(self) -> bytes:
        with _lost("rank 0"):
            return self._broadcast(b"")

    def _send_all(self) -> None:
        try:
            with _lost("another rank"):
                while self._broadcast(self.outbox.take()):
                    pass
        except Error as error:
            log.error("%s", error)  # the launch that it was for fails by itself

    def _broadcast(self, message: bytes) -> bytes:
        import torch.distributed as dist

        box = [message]
        dist.broadcast_object_list(box, 0, self._group)
        return box[0]


@contextlib.contextmanager
def _lost(whom: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise Error(f"{whom} cannot be reached: {one_line(error)}") from None
