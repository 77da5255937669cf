"""The process of a search. It has inherited the search's lock."""

import sys
from pathlib import Path

from cockpit.search.conductor import Conductor
from cockpit.search.folder import Search

if __name__ == "__main__":
    Conductor(Search(Path(sys.argv[1]))).conduct()
