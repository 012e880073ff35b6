# REQUIRES: torch
# RUN: %python %s %t | FileCheck %s
import shardc
import torch
import torch.nn.functional as F
from pytorch_checks import compare, load, refused, scratch
from torch.export import Dim

ROWS = Dim("n", min=20, max=99), Dim("m", min=2, max=9)


class Net(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f, self.w = f, torch.nn.Parameter(torch.randn(4, 4))

    def forward(self, x, y):
        return {"out": self.f(x @ self.w, y)}


def export(title, f, rows=ROWS, **options):
    net, args = Net(f), (torch.randn(41, 4), torch.randn(5, 4))
    options |= {"dynamic_shapes": [{0: dim} for dim in rows], "shardings": {"x": ("tp", None)}}
    if options.pop("trains", False):
        options["optimizer"] = torch.optim.AdamW(net.parameters(), 0, (0.0, 0.0))
    return net, shardc.export(net, args, scratch(title), mesh={"tp": 3}, **options)


def check(title, f, sizes=((20, 2), (21, 9), (44, 3), (63, 5), (99, 8)), **options):
    net, path = export(title, f, **options)
    got, wanted = {}, {}
    with load(path) as model:
        for n, m in sizes:
            args = torch.randn(n, 4), torch.randn(m, 4)
            got[n], wanted[n] = model(*args)["out"], net(*args)["out"]
    compare(title, got, wanted)
    return path


# CHECK: strided: ok
# CHECK-NEXT: spmd.derived_size "n_minus_5_over_5" = "(n - 5) / 5"
path = check("strided", lambda x, y: x[: x.shape[0] // 5 - 1].cumsum(0))
print(*(line for line in path.read_text().splitlines() if "derived_size" in line))

# Both operands have (n + 3) // 4 rows, which PyTorch spells in two ways.
# CHECK-NEXT: twice: ok
check("twice", lambda x, y: x[::2][::2] + x[::4])

# CHECK-NEXT: halves: ok
check("halves", lambda x, y: torch.cat([x[x.shape[0] // 2 :], x[: x.shape[0] // 2]]))

# CHECK-NEXT: sum of two: ok
check("sum of two", lambda x, y: torch.cat([y, x]).softmax(0))

# CHECK-NEXT: difference: ok
check("difference", lambda x, y: x[y.shape[0] :] * 2)

# CHECK-NEXT: blocks: ok
padded = lambda x: F.pad(x, (0, 0, 0, (x.shape[0] + 7) // 8 * 8 - x.shape[0]))  # noqa: E731
check("blocks", lambda x, y: padded(x).view(-1, 8, 4).amax(1))

# CHECK-NEXT: remainder: ok
check("remainder", lambda x, y: F.pad(x, (0, 0, 0, -x.shape[0] % 8)).cumsum(0))

# CHECK-NEXT: from the end: ok
check("from the end", lambda x, y: x[-(x.shape[0] // 4) :] + x[-(x.shape[0] // 5)])

# A call finds k from an input of 2k + 1 rows.
# CHECK-NEXT: odd input: ok
odd = 2 * Dim("k", min=4, max=40) + 1, ROWS[1]
check("odd input", lambda x, y: x[1:].view(-1, 8), sizes=((9, 2), (33, 3), (81, 4)), rows=odd)

# CHECK-NEXT: gradient: ok
net, path = export("gradient", lambda x, y: torch.cat([x[1::3], y]).sin().mean(), trains=True)
with load(path) as model:
    model(*(args := (torch.randn(50, 4), torch.randn(7, 4))))
    net(*args)["out"].backward()
    compare("gradient", {"w": model.state("w.exp_avg")}, {"w": net.w.grad})

# CHECK-NEXT: square: the model uses ops that shardc does not support:
# CHECK-NEXT: the size n**2, which is no product of distinct sums and quotients
refused("square", export, "square", lambda x, y: (x @ x.T).flatten())
