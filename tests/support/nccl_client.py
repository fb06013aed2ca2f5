"""One rank of a program that knows only NCCL's interface: nccl_client.py FOLDER RANK RANKS STEP...

Its buffer is host memory, which it pins for a GPU. Each step prints its result.
"""

import ctypes
import os
import signal
import sys
import time
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

I32, SUM, MAPPED = 2, 0, 2
nccl = ctypes.CDLL("libnccl.so.2")
nccl.ncclGetLastError.restype = ctypes.c_char_p
folder, rank, ranks = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
data = (c_int * 100000)()
driver = ctypes.CDLL("libcuda.so.1") if os.environ.get("WEFT_BACKEND") == "cuda" else None
if driver:
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(byref(context := c_void_p()), 0)
    driver.cuCtxSetCurrent(context)
    assert driver.cuMemHostRegister_v2(data, c_size_t(ctypes.sizeof(data)), MAPPED) == 0


class Id(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def await_file(name):
    while not (folder / name).exists():
        time.sleep(0.005)
    return (folder / name).read_bytes()


def join(name):
    made, comm = Id(), c_void_p()
    makes_own_id = rank == 0 or "NCCL_COMM_ID" in os.environ
    if makes_own_id and (result := nccl.ncclGetUniqueId(byref(made))):
        sys.exit(f"{result} {nccl.ncclGetLastError(None).decode()}")
    if rank == 0:
        time.sleep(float(os.environ.get("FIRST_RANK_DELAY", 0)))
        (folder / "draft").write_bytes(bytes(made))
        (folder / "draft").rename(folder / name)
    if not makes_own_id:
        made = Id.from_buffer_copy(await_file(name))
    if result := nccl.ncclCommInitRank(byref(comm), ranks, made, rank):
        sys.exit(f"{result} {nccl.ncclGetLastError(None).decode()}")
    return comm


def settled(result, comm):
    """Waits as a client would: for the stream, and then it asks for errors."""
    state = c_int()
    if driver:
        driver.cuStreamSynchronize(None)
    nccl.ncclCommGetAsyncError(comm, byref(state))
    return result or state.value


def main():
    comms, token = [join("first")], c_void_p()
    for step in sys.argv[4:]:
        name, *numbers = step.split(":")
        count, other = [*map(int, numbers), 0, 0][:2]
        comm, size, result = comms[0], c_size_t(count), 0
        data[:count] = [rank + 1] * count
        match name:
            case "allreduce":
                result = settled(nccl.ncclAllReduce(data, data, size, I32, other or SUM, comm, None), comm)
            case "broadcast":
                result = settled(nccl.ncclBcast(data, size, I32, other, comm, None), comm)
            case "send" | "receive":
                function = nccl.ncclSend if name == "send" else nccl.ncclRecv
                result = settled(function(data, size, I32, other, comm, None), comm)
            case "group":
                result = nccl.ncclGroupStart()
            case "end":
                result = settled(nccl.ncclGroupEnd(), comm)
            case "second":
                comms.append(join("second"))
            case "switch":
                comms.reverse()
            case "shrink":
                comms.insert(0, c_void_p())
                result = nccl.ncclCommShrink(comm, (c_int * 1)(count), 1, byref(comms[0]), None, 1)
            case "register":
                memory = c_void_p()
                result = nccl.ncclMemAlloc(byref(memory), size) or nccl.ncclCommRegister(
                    comm, memory, size, byref(token)
                )
            case "deregister":
                result = nccl.ncclCommDeregister(comm, token)
            case "abort":
                result = nccl.ncclCommAbort(comm)
            case "pause":
                time.sleep(1)
            case "mark":
                (folder / f"mark{count}").touch()
            case "await":
                await_file(f"mark{count}")
            case "signal":
                os.kill(os.getpid(), signal.Signals(count))
        print(name, f"failed {result} {nccl.ncclGetLastError(None).decode()}" if result else data[0], flush=True)
    for comm in comms:
        nccl.ncclCommDestroy(comm)


main()
