"""Runs the sessions of a pickled list, and pickles what they give. It needs nothing that a session does not."""

import pickle
import sys
from pathlib import Path

import snugnet

found = []
for path, threads, inputs in pickle.loads(Path(sys.argv[1]).read_bytes()):
    session = snugnet.Session(path, threads=threads)
    session.run(inputs)
    found.append((session.isa, list(session.fallbacks), session.run(inputs)))
    session.close()
Path(sys.argv[2]).write_bytes(pickle.dumps(found))
