"""Prints a kernel of random integer ops on constants, with checks of what they must fold to."""

import operator
import random


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def truncated_quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def model(op, a, b, bits):
    """The result, or None where it is unspecified and must be left to the back end."""
    if op.endswith("ui") or op.startswith("cmpi u"):
        a, b = a % (1 << bits), b % (1 << bits)
    if op.startswith(("div", "rem")):
        if b == 0 or (a, b) == (-(1 << bits - 1), -1):
            return None
        return (
            truncated_quotient(a, b) if op.startswith("div") else a - truncated_quotient(a, b) * b
        )
    if op.startswith("sh"):
        return None if not 0 <= b < bits else a << b if op == "shli" else a >> b
    plain = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul}
    plain |= {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
    plain |= {"maxsi": max, "maxui": max, "minsi": min, "minui": min}
    plain |= {"cmpi slt,": operator.lt, "cmpi ult,": operator.lt, "cmpi eq,": operator.eq}
    return plain[op](a, b)


OPS = [
    *("addi", "subi", "muli", "andi", "ori", "xori", "maxsi", "maxui", "minsi", "minui"),
    *("divsi", "divui", "remsi", "remui", "shli", "shrsi", "shrui"),
    *("cmpi slt,", "cmpi ult,", "cmpi eq,"),
]
rng = random.Random(0)
print("smalti.kernel @folds() {")
for n in range(1500):
    op, bits = rng.choice(OPS), rng.choice([4, 8, 16, 32])
    edges = [0, 1, -1, 2, bits - 1, bits, 1 << bits - 1, (1 << bits - 1) - 1, rng.getrandbits(bits)]
    a, b = (signed(rng.choice(edges), bits) for _ in range(2))
    result, compares = model(op, a, b, bits), op.startswith("cmpi")
    print(f"%a{n} = arith.constant {a} : i{bits}\n%b{n} = arith.constant {b} : i{bits}")
    print(f"%r{n} = arith.{op} %a{n}, %b{n} : i{bits}")
    print(f'smalti.print "{n}", %r{n} : i{1 if compares else bits}')
    if result is None:
        name = "{{[0-9]+}}"
    else:
        name = str(result).lower() if compares else f"c{signed(result, bits)}_i{bits}"
    print(f'// CHECK: smalti.print "{n}", %{name} :')
print("}")
