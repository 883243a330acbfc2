"""Finds the instructions of Hopper kernels that touch sums which the tensor cores may still be adding to.

    python tests/python/sass.py CACHE

CACHE is a folder that FERRULE_CACHE has named.
"""

import re
import subprocess
import sys
import tempfile
from importlib.metadata import files
from pathlib import Path

PRODUCT = re.compile(r"[HIQ]GMMA\.64x(\d+)x\S+ R(\d+|Z)")
WAIT = re.compile(r"WARPGROUP\.DEPBAR\.LE gsb0, 0x(\d)")
NOTHING = frozenset()
MOST_GROUPS = 3


def parse(listing):
    """The instructions of nvdisasm's listing, and the index of each label."""
    code, labels = [], {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(code)
        elif instruction := re.match(r"\s+/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", line):
            code.append(instruction[1])
    return code, labels


def groups_after(instruction, groups):
    """`groups` has the registers of each unfinished group of products, from the one being issued to the oldest."""
    if product := PRODUCT.search(instruction):
        sums = NOTHING if product[2] == "Z" else {int(product[2]) + i for i in range(int(product[1]) // 2)}
        groups = (groups[0] | sums, *groups[1:])
        if instruction.endswith("gsb0"):
            groups = (NOTHING, *groups[: MOST_GROUPS - 1], NOTHING.union(*groups[MOST_GROUPS - 1 :]))
    elif wait := WAIT.match(instruction):
        groups = groups[: int(wait[1]) + 1]
    return groups


def early_uses(listing):
    """Follows every path through the kernel."""
    code, labels = parse(listing)
    found, seen, open_paths = set(), set(), [(0, (NOTHING,))]
    while open_paths:
        at, groups = state = open_paths.pop()
        if state in seen or at == len(code):
            continue
        seen.add(state)
        registers = {int(number) for number in re.findall(r"\bR(\d+)", code[at])}
        if not PRODUCT.search(code[at]) and any(group & registers for group in groups):
            found.add(at)
        groups = groups_after(code[at], groups)
        if branch := re.search(r"BRA.*\((\.L\w+)\)", code[at]):
            open_paths.append((labels[branch[1]], groups))
        if not re.match(r"BRA `|EXIT|BPT|RET", code[at]):
            open_paths.append((at + 1, groups))
    return [code[at] for at in sorted(found)]


def divided_products(listing):
    """A warp's MMAs that lie on both sides of a choice. Lanes that take different sides wait for each other."""
    sides = re.findall(r"@(!?P\d) +([HIQ]MMA\S+ R\d+)", listing)
    return sorted(product for side, product in set(sides) if (f"!{side}", product) in sides)


def listings(cache, wanted=PRODUCT):
    """The machine code of each kernel in a cache that has such instructions: by default, warpgroup products."""
    program = next(file.locate() for file in files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    for path in sorted(Path(cache).rglob("*.kernel")):
        _, magic, rest = path.read_bytes().partition(b"\x7fELF")
        image = magic + rest
        # nvdisasm refuses the oldest cards' code. CUDA 12 and 13 name the card in different bytes of the ELF flags.
        if 90 not in image[48:50]:
            continue
        with tempfile.NamedTemporaryFile() as file:
            file.write(image)
            file.flush()
            listing = subprocess.run([program, "-c", file.name], capture_output=True, text=True, check=True).stdout
        if re.search(wanted, listing):
            yield path.name, listing


def main(cache):
    uses = {name: early_uses(listing) for name, listing in listings(cache)}
    faulty = {name: found for name, found in uses.items() if found}
    for name, found in faulty.items():
        print(f"{name}: {'; '.join(found)}")
    print(f"{len(faulty)} of {len(uses)} kernels use their sums early")
    return 1 if faulty else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
