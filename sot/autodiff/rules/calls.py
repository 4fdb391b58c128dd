from sot.autodiff.rules.table import gradient_of
from sot.graph import Op
from sot.graph.printer import name_of
@gradient_of(Op.CALL, Op.RANDOM)
def call(s, *cts):
    raise s.missing(name_of(s.node.attrs["fn"]) + "()")
