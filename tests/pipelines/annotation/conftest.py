"""Tiny NER models, trained on a few synthetic sentences."""

import itertools
import json

import pytest

PEOPLE = ["Ada Quill", "Bram", "Cora Venn"]
PLACES = ["Fenwick", "Salt Harbour", "Moorgate"]


def training_sentences():
    """Yield each sentence as a list of `(word, tag)` pairs."""

    def tag_name(name, entity_class):
        return [(word, f"{'I' if position else 'B'}-{entity_class}") for position, word in enumerate(name.split())]

    for person, place in itertools.product(PEOPLE, PLACES):
        opening = tag_name(person, "PERSON")
        yield [*opening, ("sailed", "O"), ("to", "O"), *tag_name(place, "GPE"), (".", "O")]
        yield [*opening, ("paid", "O"), ("40", "B-MONEY"), ("in", "O"), *tag_name(place, "GPE"), (".", "O")]
        yield [("the", "O"), ("road", "O"), ("was", "O"), ("quiet", "O"), (".", "O")]


@pytest.fixture(scope="session")
def classifier_directory(tmp_path_factory):
    """A token classifier with a window of 32 tokens, which splits `Fenwick` into two subwords."""
    import torch
    import transformers

    sentences = list(training_sentences())
    words = sorted({word for sentence in sentences for word, _ in sentence} - {"Fenwick"})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Fen", "##wick", *words]
    tokenizer = transformers.BertTokenizer(
        {word: token_id for token_id, word in enumerate(vocabulary)}, do_lower_case=False
    )
    labels = sorted({tag for sentence in sentences for _, tag in sentence})
    tags = {word: labels.index(tag) for sentence in sentences for word, tag in sentence}
    # The second subword of a word gets another label, which the tagger has to ignore.
    targets = torch.tensor([(tags | {"Fen": tags["Fenwick"]}).get(word, labels.index("O")) for word in vocabulary])
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), max_position_embeddings=32, id2label=dict(enumerate(labels)), **sizes
    )
    model = transformers.BertForTokenClassification(config)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        ids = torch.randint(len(vocabulary), (8, 32))
        optimizer.zero_grad()
        model(input_ids=ids, labels=targets[ids]).loss.backward()
        optimizer.step()
    output_directory = tmp_path_factory.mktemp("models") / "tiny-ner"
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    return output_directory


def train_stanza_tokenizer(work_directory, output_directory, sentences):
    from stanza.models import tokenizer

    texts = [" ".join(word for word, _ in sentence).replace(" .", ".") for sentence in sentences]
    # A digit for each character: 1 ends a token, and 2 a sentence.
    ends = ["".join(str(int(a != " " and b in " .")) for a, b in itertools.pairwise(text)) + "2" for text in texts]
    rows = range(0, len(texts), 3)
    (work_directory / "text").write_text("\n\n".join(" ".join(texts[row : row + 3]) for row in rows))
    (work_directory / "ends").write_text("\n\n".join("0".join(ends[row : row + 3]) for row in rows))
    (work_directory / "mwt.json").write_text("[]")
    files = {"txt_file": "text", "label_file": "ends", "dev_txt_file": "text", "dev_label_file": "ends"}
    files |= {"mwt_json_file": "mwt.json", "conll_file": "out.conllu"}
    options = "--lang en --shorthand en_tiny --cpu --steps 120 --eval_steps 120 --batch_size 4 --max_seqlen 100"
    options += " --emb_dim 16 --hidden_dim 16 --lr0 0.02 --dropout 0 --unit_dropout 0 --save_name tiny.pt"
    tokenizer.main(
        [
            *options.split(),
            f"--save_dir={output_directory}",
            *(f"--{key}={work_directory / name}" for key, name in files.items()),
        ]
    )


def train_stanza_ner(work_directory, output_directory, sentences):
    from stanza.models import ner_tagger

    file = work_directory / "ner.json"
    file.write_text(json.dumps([[{"text": word, "ner": tag} for word, tag in sentence] for sentence in sentences]))
    options = "--shorthand en_tiny --cpu --no_pretrain --max_steps 80 --eval_interval 80 --optim adam --lr 0.02"
    options += " --hidden_dim 16 --char_hidden_dim 16 --char_emb_dim 16 --dropout 0 --save_name tiny.pt"
    ner_tagger.main([*options.split(), f"--save_dir={output_directory}", f"--train_file={file}", f"--eval_file={file}"])


@pytest.fixture(scope="session")
def stanza_directory(tmp_path_factory):
    work_directory, root = tmp_path_factory.mktemp("stanza-work"), tmp_path_factory.mktemp("stanza")
    sentences = list(training_sentences())
    train_stanza_tokenizer(work_directory, root / "en/tokenize", sentences)
    train_stanza_ner(work_directory, root / "en/ner", sentences)
    return root
