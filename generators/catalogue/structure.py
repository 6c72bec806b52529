"""The ops that do not work lane by lane, each with its syntax (a template of generators/printing.py).

A template's named fields are the op's attributes, unless printing.py computes them. Those that need a word:

value      a constant's lanes, or one for a splat: integers sign-extended, floats as their bits
dimension  "x", "y" or "z"
kind       a combining kind, as the op's own syntax spells it
position, offsets, sizes, strides
           tuples; in vector.extract, vector.insert and memref.subview, None takes the next dynamic operand
flags      fastmath or overflow flags (of elementwise ops too), "fast" being spelled out
rounding   arith.truncf's rounding mode, if it names one
transpose  whether a matrix or a transfer swaps the memref's last two dimensions
lead       a matrix load's or store's leadDimension
verbatim   the pair ("<{properties}>", "{attributes}"), either maybe "". Such an op prints generically, so a
           user's op loses nothing; if the catalogue lacks it or `unknown` is set, it has no reference
"""

ID_OPS = ("gpu.thread_id", "gpu.block_id", "gpu.global_id", "gpu.block_dim", "gpu.grid_dim")
SUBGROUP_ID_OPS = ("gpu.lane_id", "gpu.subgroup_id", "gpu.subgroup_size", "gpu.num_subgroups")
CONSTANTS = ("arith.constant", "index.constant", "index.bool.constant")
TERMINATORS = ("gpu.return", "func.return", "scf.yield", "scf.condition")
STORES = (
    "memref.store", "vector.store", "vector.maskedstore", "vector.transfer_write",
    "gpu.subgroup_mma_store_matrix",
)  # fmt: skip

# The elementwise op behind each kind of vector.reduction, gpu.subgroup_reduce and gpu.all_reduce.
INTEGER_KINDS = {"add": "arith.addi", "mul": "arith.muli", "and": "arith.andi", "or": "arith.ori"} | {
    "xor": "arith.xori",
    **{kind: f"arith.{kind}" for kind in ("minsi", "minui", "maxsi", "maxui")},
}
FLOAT_KINDS = {"add": "arith.addf", "mul": "arith.mulf"} | {
    kind: f"arith.{kind}" for kind in ("minnumf", "maxnumf", "minimumf", "maximumf")
}
# The same for memref.atomic_rmw.
ATOMIC_KINDS = {
    "addi": "arith.addi", "andi": "arith.andi", "ori": "arith.ori", "maxs": "arith.maxsi",
    "maxu": "arith.maxui", "mins": "arith.minsi", "minu": "arith.minui", "addf": "arith.addf",
}  # fmt: skip
# And for gpu.subgroup_mma_elementwise.
MATRIX_KINDS = {
    "addf": "arith.addf", "subf": "arith.subf", "mulf": "arith.mulf", "divf": "arith.divf",
    "negatef": "arith.negf", "maxf": "arith.maximumf", "minf": "arith.minimumf", "extf": "arith.extf",
    "addi": "arith.addi", "subi": "arith.subi", "muli": "arith.muli",
}  # fmt: skip

MATMUL = (
    "{{indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, "
    'affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]}}'
)

SYNTAX = {
    "arith.constant": "{literal} : {r0}",
    "index.constant": "{literal}",
    "index.bool.constant": "{boolean}",
    "index.sizeof": "",
    **dict.fromkeys(ID_OPS, "{dimension}"),
    **dict.fromkeys(SUBGROUP_ID_OPS, ": index"),
    "gpu.lane_id": "",
    "gpu.barrier": "",
    "gpu.shuffle": "{mode} {all} : {t0}",
    "gpu.subgroup_reduce": "{kind} {0}{uniform} : ({t0}) -> {r0}",
    "gpu.all_reduce": "{kind} {0}{uniform} {{}} : ({t0}) -> {r0}",
    "gpu.subgroup_mma_load_matrix": "{0}[{from1}] {leading} : {t0} -> {r0}",
    "gpu.subgroup_mma_store_matrix": "{0}, {1}[{from2}] {leading} : {t0}, {t1}",
    "gpu.subgroup_mma_constant_matrix": "{0} : {r0}",
    "gpu.subgroup_mma_compute": "{all} : {t0}, {t1} -> {r0}",
    "gpu.subgroup_mma_elementwise": "{kind} {all} : ({types}) -> {r0}",
    "memref.load": "{0}[{from1}] : {t0}",
    "memref.store": "{0}, {1}[{from2}] : {t1}",
    "memref.atomic_rmw": "{kind} {0}, {1}[{from2}] : ({t0}, {t1}) -> {r0}",
    "memref.dim": "{all} : {t0}",
    "memref.alloc": "() : {r0}",
    "memref.alloca": "() : {r0}",
    "memref.dealloc": "{0} : {t0}",
    "memref.cast": "{0} : {t0} to {r0}",
    "memref.subview": "{0}{window} : {t0} to {r0}",
    "vector.broadcast": "{0} : {t0} to {r0}",
    "vector.splat": "{0} : {r0}",
    "vector.from_elements": "{all} : {r0}",
    "vector.step": ": {r0}",
    "vector.extract": "{0}[{lane}] : {r0} from {t0}",
    "vector.insert": "{0}, {1}[{lane}] : {t0} into {t1}",
    "vector.extractelement": "{0}[{1} : {t1}] : {t0}",
    "vector.insertelement": "{0}, {1}[{2} : {t2}] : {t1}",
    "vector.extract_strided_slice": (
        "{0} {{offsets = {offsets}, sizes = {sizes}, strides = [1]}} : {t0} to {r0}"
    ),
    "vector.insert_strided_slice": "{all} {{offsets = {offsets}, strides = [1]}} : {t0} into {t1}",
    "vector.shuffle": "{all} {mask} : {types}",
    "vector.interleave": "{all} : {t0} -> {r0}",
    "vector.deinterleave": "{0} : {t0} -> {r0}",
    "vector.bitcast": "{0} : {t0} to {r0}",
    "vector.fma": "{all} : {t0}",
    "vector.reduction": "<{kind}>, {all}{flags} : {t0} into {r0}",
    "vector.create_mask": "{0} : {r0}",
    "vector.constant_mask": "{sizes} : {r0}",
    "vector.load": "{0}[{from1}] : {t0}, {r0}",
    "vector.store": "{0}, {1}[{from2}] : {t1}, {t0}",
    "vector.maskedload": "{masked} into {r0}",
    "vector.maskedstore": "{masked}",
    "vector.transfer_read": "{0}[{inner}], {last} {transfer} : {t0}, {r0}",  # always in bounds
    "vector.transfer_write": "{0}, {1}[{from2}] {transfer} : {t0}, {t1}",
    "vector.contract": MATMUL + " {all} : {t0}, {t1} into {r0}",
    "func.call": "@{symbol}({all}) : ({types}) -> ({results})",
    "scf.if": "{0}{arrow} {then}",
    "scf.for": "{induction} = {0} to {1} step {2}{carried}{counter} {region0}",
    "scf.while": "({initial}) : ({types}) -> ({results}) {region0} do {labelled1}",
    "scf.condition": "({0}){forwarded}",
    **dict.fromkeys(("scf.yield", "func.return", "gpu.return"), "{returned}"),
}

# Ops that move or name data. All others compute, and count as a kernel's ops.
PLUMBING = frozenset(
    {*CONSTANTS, *TERMINATORS, *ID_OPS, "memref.load", "memref.store", "memref.alloc", "memref.alloca"}
)
