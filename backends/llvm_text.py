"""Cuts kernels out of an LLVM module's text, which is far cheaper than translating them again."""

import re
from collections.abc import Iterable

from .mlir_text import SYMBOL, reachable

_ENTITY = re.compile(r"^define .*?^}\n|^[^\n]+\n", re.MULTILINE | re.DOTALL)


class LlvmText:
    def __init__(self, text: str) -> None:
        self._entities: list[str] = _ENTITY.findall(text)
        self._mentions = [[] if entity[0] == ";" else SYMBOL.findall(entity) for entity in self._entities]
        self._reach = reachable(self._mentions)

    def only(self, kernels: Iterable[str]) -> str:
        needed = self._reach(kernels)
        kept, dropped = [], set()
        for index, entity in enumerate(self._entities):
            if index in needed or not self._mentions[index]:
                kept.append(entity)
            elif entity[0] == "!":
                dropped.add(entity.partition(" ")[0])

        # Before LLVM 21, a list of metadata nodes is what marks NVVM's kernels.
        def prune(annotations: re.Match[str]) -> str:
            return ", ".join(node for node in annotations[0].split(", ") if node not in dropped)

        return re.sub(r"(?<=!nvvm\.annotations = !\{)[^}]*", prune, "".join(kept))
