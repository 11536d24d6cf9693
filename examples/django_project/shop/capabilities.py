"""Workers find this module by its name. A run may start twice, so each write is safe to repeat."""

from fanout_platform import capability
from shop.models import Line


@capability("shop.pack")
def pack(line_id: int) -> str:
    """Mark a line of an order as packed."""
    line = Line.objects.get(id=line_id)
    line.packed = True
    line.save()
    return f"Packed {line.product}"


@capability("shop.label")
async def label(line_id: int) -> str:
    """Write the label for a line of an order."""
    line = await Line.objects.aget(id=line_id)
    return f"Labelled {line.product}"
