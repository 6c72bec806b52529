"""NVVM's and OpenCL's ids, barriers and warp operations, in terms of scheduler.ll."""

from .snippets import Snippet, pair, resize

WARP_SIZE = 32

# The scheduler's function, NVVM's special register and OpenCL's function.
PER_AXIS = [
    ("local_id", "tid", "get_local_id"),
    ("local_size", "ntid", "get_local_size"),
    ("group_id", "ctaid", "get_group_id"),
    ("group_count", "nctaid", "get_num_groups"),
    ("global_id", None, "get_global_id"),
]
PER_WARP = [
    ("lane", "laneid", "get_sub_group_local_id"),
    ("warp", "warpid", "get_sub_group_id"),
    ("warp_size", "warpsize", "get_sub_group_size"),
    ("warp_count", None, "get_num_sub_groups"),
]

# The lane that shfl.sync reads, and how it must compare with the limit to be valid.
SHUFFLE_MODES = {
    "up": ("%source = sub i32 %lane, %offset", "sge"),
    "down": ("%source = add i32 %lane, %offset", "sle"),
    "bfly": ("%source = xor i32 %lane, %offset", "sle"),
    "idx": ("%inner = and i32 %offset, %free; %source = or i32 %lowest, %inner", "sle"),
}

# redux.sync's operations, with LLVM's reduction and its neutral value.
REDUCTIONS = {
    "add": ("add", 0),
    "and": ("and", -1),
    "or": ("or", 0),
    "xor": ("xor", 0),
    "min": ("smin", 2**31 - 1),
    "max": ("smax", -(2**31)),
    "umin": ("umin", -1),
    "umax": ("umax", 0),
}

# OpenCL's shuffles, with the lane that each reads, and the types as mangled, with their bits.
OPENCL_SHUFFLES = {
    "": "add i32 0, %b",
    "_xor": "xor i32 %lane, %b",
    "_up": "sub i32 %lane, %b",
    "_down": "add i32 %lane, %b",
}
OPENCL_TYPES = {
    "c": ("i8", "i8"),
    "s": ("i16", "i16"),
    "i": ("i32", "i32"),
    "l": ("i64", "i64"),
    "Dh": ("i16", "i16"),  # a kernel carries a half as its bits
    "f": ("float", "i32"),
    "d": ("double", "i64"),
}


def _shuffle(t: str, bits: str, mask: str, value: str, source: str) -> str:
    """Instructions that leave in %theirs the `value` of lane `source`."""
    return (
        f"%own = bitcast {t} {value} to {bits}; {resize('%sent', '%own', bits, 'i64')}; "
        f"%received = call i64 @host.wait.shuffle(i32 {mask}, i64 %sent, i32 {source}); "
        f"{resize('%bits', '%received', 'i64', bits)}; %theirs = bitcast {bits} %bits to {t}"
    )


def _nvvm_shuffle(mode: str, t: str, with_validity: bool) -> Snippet:
    """The operands are the member mask, the value, the offset, and the segment mask with the clamp."""
    source, order = SHUFFLE_MODES[mode]
    end = pair((t, "%theirs"), ("i1", "%valid")) if with_validity else f"%r = bitcast {t} %theirs to {t}"
    return Snippet(
        f"{{ {t}, i1 }}" if with_validity else t,
        ("i32", t, "i32", "i32"),
        "%lane = call i32 @host.lane(); %offset = and i32 %c, 31; %upper = lshr i32 %d, 8; "
        "%segment = and i32 %upper, 31; %free = xor i32 %segment, 31; %lowest = and i32 %lane, %segment; "
        f"%clamp = and i32 %d, %free; %limit = or i32 %lowest, %clamp; {source}; "
        f"%valid = icmp {order} i32 %source, %limit; %read = select i1 %valid, i32 %source, i32 %lane; "
        f"{_shuffle(t, 'i32', '%a', '%b', '%read')}; {end}",
    )


def _vote(result: str, neutral: int, conclusion: str) -> Snippet:
    return Snippet(
        result,
        ("i32", "i1"),
        "%own = zext i1 %b to i32; "
        f"%all = call <32 x i32> @host.wait.gather(i32 %a, i32 %own, i32 {neutral}); "
        "%votes = trunc <32 x i32> %all to <32 x i1>; "
        f"%ballot = bitcast <32 x i1> %votes to i32; {conclusion}",
    )


def _nvvm() -> dict[str, Snippet]:
    table = {
        "barrier0": Snippet("void", (), "call void @host.wait.barrier()"),
        "barrier.cta.sync.aligned.all": Snippet("void", ("i32",), "call void @host.wait.barrier()"),
        "bar.warp.sync": Snippet("void", ("i32",), "call i32 @host.wait.exchange(i32 %a, i64 0)"),
        "vote.ballot.sync": _vote("i32", 0, "%r = bitcast i32 %ballot to i32"),
        "vote.any.sync": _vote("i1", 0, "%r = icmp ne i32 %ballot, 0"),
        "vote.all.sync": _vote("i1", 1, "%r = icmp eq i32 %ballot, -1"),
    }
    for function, register, _ in PER_AXIS:
        for axis, letter in enumerate("xyz" if register else ""):
            body = f"%r = call i32 @host.{function}(i32 {axis})"
            table[f"read.ptx.sreg.{register}.{letter}"] = Snippet("i32", (), body)
    for function, register, _ in PER_WARP:
        if register:
            table[f"read.ptx.sreg.{register}"] = Snippet("i32", (), f"%r = call i32 @host.{function}()")
    for mode in SHUFFLE_MODES:
        for suffix, t in (("i32", "i32"), ("f32", "float")):
            table[f"shfl.sync.{mode}.{suffix}"] = _nvvm_shuffle(mode, t, with_validity=False)
            table[f"shfl.sync.{mode}.{suffix}p"] = _nvvm_shuffle(mode, t, with_validity=True)
    for name, (reduction, neutral) in REDUCTIONS.items():
        table[f"redux.sync.{name}"] = Snippet(
            "i32",
            ("i32", "i32"),
            f"%all = call <32 x i32> @host.wait.gather(i32 %b, i32 %a, i32 {neutral}); "
            f"%r = call i32 @llvm.vector.reduce.{reduction}(<32 x i32> %all)",
        )
    return {f"nvvm.{name}": snippet for name, snippet in table.items()}


def _opencl() -> dict[str, Snippet]:
    table = {("barrier", "j"): Snippet("void", ("i32",), "call void @host.wait.barrier()")}
    for function, _, name in PER_AXIS:
        # A module with a 32-bit index expects an i32, and finds it in the low half of the same register.
        body = f"%x = call i32 @host.{function}(i32 %a); %r = zext i32 %x to i64"
        table[name, "j"] = Snippet("i64", ("i32",), body)
    for function, _, name in PER_WARP:
        table[name, ""] = Snippet("i32", (), f"%r = call i32 @host.{function}()")
    for mode, source in OPENCL_SHUFFLES.items():
        for mangled, (t, bits) in OPENCL_TYPES.items():
            table[f"sub_group_shuffle{mode}", f"{mangled}j"] = Snippet(
                t,
                (t, "i32"),
                f"%lane = call i32 @host.lane(); %source = {source}; "
                f"{_shuffle(t, bits, '-1', '%a', '%source')}; %r = bitcast {t} %theirs to {t}",
            )
    return {f"_Z{len(name)}{name}{operands}": snippet for (name, operands), snippet in table.items()}


BUILTINS = _nvvm() | _opencl()
