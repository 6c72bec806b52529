"""One `gpu.func`, with all that it needs from its module, as a Kernel."""

import re
from dataclasses import replace

from ..ir import Block, Kernel, Op
from .attributes import AttributeReader, unknown
from .generic import Body, Node, integers, value_end
from .source import Source

# What a function's attributes say that a Kernel holds in some other way, or that has no effect on it.
CARRIED = {
    "sym_name", "sym_visibility", "function_type", "callee", "gpu.kernel", "workgroup_attributions",
    "known_block_size", "known_grid_size", "gpu.known_block_size", "gpu.known_grid_size",
    "spirv.entry_point_abi", "spirv.target_env",
}  # fmt: skip


class KernelBuilder:
    """Builds one kernel, with a launch of one work-item. `notes` says what it could not keep."""

    def __init__(self, members: dict[str, Node], attributes: AttributeReader, source: Source) -> None:
        self.members = members
        self.attributes = attributes
        self.source = source
        self.functions: dict[str, Block] = {}
        self.callers: set[str] = set()
        self.preamble: dict[str, str] = {}
        self.notes: list[str] = []

    def build(self, function: Node) -> Kernel:
        body = self._function(function)
        shared = integers(function.get("workgroup_attributions", "0"))[0]
        count = _argument_count(function)
        args, workgroup, private = body.args[:count], body.args[count:][:shared], body.args[count + shared :]
        taken = set(self.preamble)
        name = _identifier(function.symbol, taken)
        names = {symbol: _identifier(symbol, taken) for symbol in self.functions}
        functions = {names[symbol]: block for symbol, block in self.functions.items()}
        kernel = Kernel(Block(args, body.ops), (1, 1, 1), (1, 1, 1), workgroup, private, functions, name)
        kernel.preamble = "\n".join(self.preamble.values())
        for op in kernel.walk():
            if "callee" in op.attrs:
                op.attrs["callee"] = names[op.attrs["callee"]]
        # Values are shared with every other kernel that calls the same function.
        return kernel.clone()

    def _function(self, function: Node) -> Block:
        self._note_dropped(function)
        return self._block(function, function.regions[0])

    def _note_dropped(self, node: Node) -> None:
        dropped = [key for key in node.properties | node.attributes if key not in CARRIED]
        dropped += re.findall(r"subgroup_size|target_width", node.get("spirv.entry_point_abi"))
        if dropped:
            self.notes.append(f"the {node.name} on line {node.line} is tested without {', '.join(dropped)}")

    def _block(self, owner: Node, region: list[Body]) -> Block:
        if len(region) > 1:
            branch = region[0].ops[-1]
            raise self.source.error(
                branch.line,
                f"{branch.name} makes a region of several blocks in {owner.name}, which lift-cf-to-scf "
                "cannot remove. Write the control flow with scf.if, scf.for or scf.while.",
            )
        return Block(region[0].args, [self._op(node) for node in region[0].ops]) if region else Block()

    def _op(self, node: Node) -> Op:
        attrs = self._call(node) if node.name == "func.call" else self.attributes.read(node)
        regions = [self._block(node, region) for region in node.regions]
        if "verbatim" in attrs:
            self._keep_references(node)
        else:
            regions = [region for region in regions if region.ops]
        return Op(node.name, node.operands, node.results, attrs, regions, node.line)

    def _call(self, node: Node) -> dict[str, object]:
        """A call of a declaration, or a recursive one, has no reference."""
        plain = replace(node, properties={"callee": node.get("callee")}, attributes={})
        attrs = self.attributes.read(plain)
        symbol = attrs.get("callee")
        if symbol is None or symbol in self.callers or not self.members[symbol].children():
            return unknown(node)
        self._note_dropped(node)
        if symbol not in self.functions:
            self.callers.add(symbol)
            self.functions[symbol] = Block()  # holds its place, so that callers come before callees
            self.functions[symbol] = self._function(self.members[symbol])
            self.callers.remove(symbol)
        return attrs

    def _keep_references(self, node: Node) -> None:
        if any(text.startswith("dense_resource<") for text in node.properties.values()):
            raise self.source.error(node.line, "gpudiff cannot carry a dense_resource. Write it as dense<…>.")
        for symbol in node.references():
            if symbol in self.members and symbol not in self.preamble:
                self.preamble[symbol] = self.members[symbol].definition()
                for inner in self.members[symbol].walk():
                    self._keep_references(inner)


def _argument_count(function: Node) -> int:
    """The block's arguments are the function's, then the attributions."""
    signature = function.get("function_type")
    count, position = 0, 0
    while signature[position] != ")" and not signature.startswith("()"):
        position = value_end(signature, position + 1)
        count += 1
    return count


def _identifier(symbol: str, taken: set[str]) -> str:
    """A new name that needs no quotes in MLIR, LLVM IR or PTX."""
    name = re.sub(r"\W|^(?=\d)|^$", "_", symbol, flags=re.ASCII)
    while name in taken:
        name += "_"
    taken.add(name)
    return name
