"""Tables, as the reference pages have them."""


def table(head, rows):
    lines = [head, ["---"] * len(head), *([_cell(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(text):
    return " ".join(text.split()).replace("|", "\\|")
