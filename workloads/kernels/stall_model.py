"""Places a simulated kernel's samples on the instructions at which its warps would wait. A sketch, not a simulator."""

import re
from collections import Counter
from dataclasses import dataclass

# For each slow instruction: the reason that its result's first reader waits with, and for about how many cycles.
LATENCIES = {
    "LDG": ("long_scoreboard", 450),
    "LDS": ("short_scoreboard", 25),
    "SHFL": ("short_scoreboard", 25),
    "MUFU": ("short_scoreboard", 18),
    "S2R": ("short_scoreboard", 25),
}
ISSUE_CYCLES = {"selected": 1.0, "wait": 2.0, "not_selected": 0.5}
BARRIER_CYCLES = 150


@dataclass
class Instruction:
    pc: int
    opcode: str
    registers: list[int]
    words_written: int
    runs: int = 1


def parse(listing: list[str], trips: int) -> list[Instruction]:
    """The instructions before the kernel's subroutines and padding, with how often each runs."""
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    for line in listing:
        if line.startswith("$"):
            break
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(code)
        elif found := re.match(r"\s*/\*([0-9a-f]+)\*/\s+(?:@\S+ )?(\w+)(\S*)(.*);", line):
            pc, opcode, modifiers, operands = found.groups()
            start = next((at for name, at in labels.items() if f"({name})" in operands), None)
            if start == len(code):
                break
            registers = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
            code.append(Instruction(int(pc, 16), opcode, registers, 4 if ".128" in modifiers else 1))
            for looped in code[start:] if start is not None and opcode == "BRA" else []:
                looped.runs = trips
    return code


def cycles_of(code: list[Instruction]) -> dict[tuple[int, str], float]:
    cycles = {(one.pc, reason): cost * one.runs for one in code for reason, cost in ISSUE_CYCLES.items()}
    reads_memory = any(one.opcode == "LDG" for one in code)
    waited_until: dict[str, int] = {}
    for index, one in enumerate(code):
        if one.opcode == "BAR":
            # Where there is nothing else to wait for, seven warps wait as long as the eighth computes.
            cycles[code[index + 1].pc, "barrier"] = BARRIER_CYCLES if reads_memory else 7 * sum(cycles.values())
        if one.opcode not in LATENCIES:
            continue
        reason, latency = LATENCIES[one.opcode]
        written = range(one.registers[0], one.registers[0] + one.words_written)
        loop = [other for other in code[: index + 1] if other.runs > 1] if one.runs > 1 else []
        readers = [
            other
            for other in code[index + 1 :] + loop
            if any(register in written for register in other.registers[not other.opcode.startswith("ST") :])
        ]
        reader = next((other for other in readers if other.runs == one.runs), readers[0] if readers else None)
        # Loads that are in flight together are waited for once.
        if reader and one.pc >= waited_until.get(reason, 0):
            cycles[reader.pc, reason] = latency * one.runs
            waited_until[reason] = reader.pc
    return cycles


def samples_of(listing: list[str], trips: int, total: int) -> dict[str, dict[str, int]]:
    """`total` samples in the form of a stand-in profile, taken at even steps through a warp's cycles."""
    cycles = cycles_of(parse(listing, trips))
    step = sum(cycles.values()) / total
    samples: dict[int, Counter[str]] = {}
    passed = step / 2
    for (pc, reason), cost in sorted(cycles.items(), key=lambda item: item[0][::-1]):
        count = int((passed + cost) / step) - int(passed / step)
        passed += cost
        idle = 0 if reason.endswith("selected") else count * 3 // 4
        if count:
            samples[pc] = samples.get(pc, Counter()) + Counter({reason: count, f"{reason}_not_issued": idle})
    return {hex(pc): dict(counts) for pc, counts in sorted(samples.items())}
