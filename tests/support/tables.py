"""Random tables, as csv.writer saves them."""

import csv
from dataclasses import dataclass
from pathlib import Path

NAMES = [
    ["prompt", "completion"],
    ["Question", "Answer", "id"],
    ["Frage", "Antwort"],
    ["mr", "ref"],
    ["Ticket no.", "Customer wrote", "Sent to", "Price, net"],
]
TITLES = ["Support tickets", "Export of 3 May, 2026", "Summary"]
_PIECES = [
    *("red", "parcel", "Zoë", "12", "3,5", "007", "it's", "答え"),
    *(
        "a, b, c",
        "x;y;z",
        "one|two",
        "tab\there",
        'say "no"',
        '"',
        "two\nlines",
        "name[The Mill], food[Thai]",
    ),
]


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    delimiter: str
    quoting: int
    ending: str
    encoding: str
    above: list[list[str]]

    @classmethod
    def drawn(cls, chance):
        header = chance.choice(NAMES)
        rows = [
            [" ".join(chance.choices(_PIECES, k=chance.randint(1, 4))) + f" {n}{place}" for place in header]
            for n in range(chance.randint(1, 12))
        ]
        padding = [""] * (len(header) - 1) * chance.randint(0, 1)
        title = [[chance.choice(TITLES), *padding], *[[]] * chance.randint(0, 1)]
        return cls(
            header,
            rows,
            chance.choice(",;\t|"),
            chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            chance.choice(["\n", "\r\n"]),
            chance.choice(["utf-8", "utf-8-sig"]),
            chance.choice([[], title]),
        )

    @property
    def is_ambiguous(self):
        """With tabs, each line of a record may look like a whole row that has stray quotation marks."""
        lines = ("\t".join(row).split("\n") for row in self.rows)
        return self.delimiter == "\t" and any(
            some[1:] and {line.count("\t") for line in some} == {len(self.header) - 1} for some in lines
        )

    def write(self, path, added=None):
        """`added` is one more column, with its name first."""
        rows = [self.header, *self.rows]
        rows = [[*row, cell] for row, cell in zip(rows, added, strict=True)] if added else rows
        with Path(path).open("w", newline="", encoding=self.encoding) as file:
            writer = csv.writer(
                file, delimiter=self.delimiter, quoting=self.quoting, lineterminator=self.ending
            )
            writer.writerows([*self.above, *rows])
        return Path(path)
