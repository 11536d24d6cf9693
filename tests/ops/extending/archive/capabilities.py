from shop.models import Line

from archive.models import Receipt
from fanout_platform import capability


@capability("archive.file_receipt")
async def file_receipt(line_id: int) -> str:
    """Copy a line of an order to the archive."""
    line = await Line.objects.aget(id=line_id)
    await Receipt.objects.aget_or_create(line_id=line.id, defaults={"product": line.product})
    return f"Filed {line.product}"
