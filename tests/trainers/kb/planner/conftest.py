import pytest
import torch

from pretraining.planner.corpus import CORPUS_DIRECTORY, read_corpus_file
from trainers.kb.planner.parser import load_shipped_network

CLINIC = """# clinic
doctors: id*:n, first_name@, last_name@, specialty [Cardiology; Dermatology], supervisor>doctors, hired:d
patients [Ola Berg; Mina Rao]: id*:n, name@, city [Oslo; Bergen], insured:b, allergies+ [nuts; latex]
visits: id*:n, patient>patients, doctor>doctors, visit_date:d, fee:n
Who is Ann Lie's supervisor? => doctors | where self = "Ann Lie" | select supervisor
How many patients live in Oslo? => patients | where city = "Oslo" | select count(self)
Which year had the most visits? => visits.visit_date.year | top 1 by count(visit_date.visits) | select self
Which patients had no visit in 2021? => patients | without visits.visit_date = 2021 | select self
"""


@pytest.fixture(scope="session")
def network():
    with torch.no_grad():
        return load_shipped_network()


@pytest.fixture(scope="session")
def lexicon(network):
    return network.text_encoder.create_lexicon()


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    path, errors = tmp_path_factory.mktemp("corpus") / "clinic.txt", []
    path.write_text(CLINIC)
    (database,) = read_corpus_file(path, errors)
    assert not errors
    return database


@pytest.fixture(scope="session")
def corpus():
    errors = []
    databases = [item for path in sorted(CORPUS_DIRECTORY.glob("*.txt")) for item in read_corpus_file(path, errors)]
    assert not errors
    return databases
