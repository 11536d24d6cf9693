from fanout_platform import capability


@capability("text.count")
def count(text: str) -> dict:
    """Count the words of a text."""
    words = text.split()
    longest = [max(words, key=len)] if words else []
    return {"summary": f"{len(words)} words", "words": len(words), "longest": longest}
