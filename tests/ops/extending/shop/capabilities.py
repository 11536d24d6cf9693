"""A run may start twice, so each of these writes is safe to repeat."""

from archive.models import Receipt

from fanout_platform import capability
from shop.models import Line


@capability("shop.pack")
def pack(line_id: int) -> str:
    """Mark a line of an order as packed."""
    line = Line.objects.get(id=line_id)
    line.packed = True
    line.save()
    return f"Packed {line.product}"


@capability("shop.file_receipt")
async def file_receipt(line_id: int) -> str:
    """Copy a line of an order to the archive."""
    line = await Line.objects.aget(id=line_id)
    await Receipt.objects.aget_or_create(line_id=line.id, defaults={"product": line.product})
    return f"Filed {line.product}"
