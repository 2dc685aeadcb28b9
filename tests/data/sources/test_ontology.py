import pandas as pd
import pytest

import exports
from ehrshift.data import settings
from ehrshift.data.features.vocabulary import Vocabulary
from ehrshift.data.sources.ontology import Ontology, code_labels, spelt_parent
from ehrshift.errors import InputError


def build(codes, *edges):
    return Ontology.build(
        pd.Index(codes), pd.DataFrame(edges, columns=["child", "parent"], dtype="str").assign(alias=False)
    )[0]


def brought(ontology, code):
    return set(ontology.names[ontology.nodes[[ontology.names.get_loc(code)]].indices])


@pytest.mark.parametrize(
    "line",
    [
        ["ICD10CM/H61.23", "ICD10CM/H61.2", "ICD10CM/H61"],
        ["DIAGNOSIS//ICD//10//H6123", "DIAGNOSIS//ICD//10//H612", "DIAGNOSIS//ICD//10//H61"],
        ["ICD9Proc/96.72", "ICD9Proc/96.7", "ICD9Proc/96"],
        ["ATC/A10BA02", "ATC/A10BA", "ATC/A10B", "ATC/A10", "ATC/A"],
        ["LAB//50912"],
    ],
)
def test_codes_that_spell_their_ancestors(line):
    assert [spelt_parent(name) for name in line] == [*line[1:], None]


def test_prefixes_and_several_parents():
    ontology = build(["LAB//1//mg", "ALONE"], ("LAB//1//mg", "A"), ("LAB//1//mg", "B"), ("B", "C"), ("unused", "D"))
    assert brought(ontology, "LAB//1//mg") == {"LAB//1//mg", "LAB//1", "LAB", "A", "B", "C"}
    assert brought(ontology, "ALONE") == {"ALONE"}
    assert "D" not in ontology.names


def test_an_athena_download(tmp_path):
    rows = [f"1,{concept},2018-01-01" for concept in (1, 5, 6)]
    relations = ["5,1,Maps to", "6,1,Is a", "6,1,Maps to,D"]
    folder = exports.omop(tmp_path / "x", condition_occurrence=rows, concept_relationship=relations)
    (folder / "2b_concept.csv").write_text("concept_id,concept_name\n6,Local\n")
    athena = tmp_path / "athena"
    athena.mkdir()
    (athena / "CONCEPT.csv").write_text(
        'concept_id\tconcept_name\tvocabulary_id\tconcept_code\n5\t"Stiff ear\tICD10CM\tH61.2\n1\tNA\tSNOMED\t9\n'
    )
    (athena / "CONCEPT_ANCESTOR.csv").write_text(
        "ancestor_concept_id\tdescendant_concept_id\n1\t1\n2\t1\n3\t1\n3\t2\n9\t8\n"
    )

    source = exports.source(folder, data={"vocabulary": athena})

    ontology = Ontology.read(source.ontology / "ontology.parquet")
    assert brought(ontology, "CONDITION//1") == {"OMOP/1", "OMOP/2", "OMOP/3"}
    assert brought(ontology, "CONDITION//5") == {"OMOP/5", "ICD10CM/H61.2", "ICD10CM/H61", "OMOP/1", "OMOP/2", "OMOP/3"}
    assert brought(ontology, "CONDITION//6") == {"CONDITION//6", "CONDITION"}
    assert "OMOP/9" not in ontology.names
    assert code_labels(source.ontology).to_dict() == {
        "CONDITION//1": "NA",
        "CONDITION//5": '"Stiff ear',
        "CONDITION//6": "Local",
    }
    assert source.ontology.facts["coverage"] == 2 / 4  # the fourth event is the patient's sex


def test_a_code_s_ancestors_do_not_depend_on_which_other_codes_are_in_use(tmp_path):
    vocabulary = {"concept": ["2,Class,ATC,A10B"], "concept_ancestor": ["1,2"], "concept_relationship": ["2,7,Maps to"]}
    for used in ([1], [1, 2]):
        folder = exports.omop(
            tmp_path / str(len(used)), drug_exposure=[f"1,{n},2018-01-01" for n in used], **vocabulary
        )
        ontology = Ontology.read(exports.source(folder).ontology / "ontology.parquet")
        assert brought(ontology, "DRUG//1") == {"OMOP/1", "OMOP/2", "ATC/A10B", "ATC/A10", "ATC/A"}


def test_a_vocabulary_keeps_direct_parents_and_lets_a_rare_code_in_through_them(monkeypatch):
    ontology = build(
        ["leaf", "rare"], ("leaf", "mid"), ("leaf", "top"), ("leaf", "side"), ("mid", "top"), ("rare", "mid")
    )
    surveys = [
        pd.Series({"leaf": 20, "mid": 21, "top": 21, "side": 20, "rare": 1}),
        pd.Series(5, ["leaf", "mid", "top", "side"]),
    ]
    fitted = Vocabulary.fit(surveys, ontology, 25)
    parents = {name: set(fitted.names[fitted.parents[[row]].indices]) for row, name in enumerate(fitted.names)}
    assert parents == {"leaf": {"mid", "side"}, "mid": {"top"}, "side": set(), "top": set()}
    assert set(fitted.names[fitted.transform(pd.Index(["rare"]), ontology).indices]) == {"mid", "top"}

    monkeypatch.setattr(settings, "MAX_NODES", 3)
    with pytest.raises(InputError, match=r"features.min_patients.*4 nodes"):
        Vocabulary.fit(surveys, ontology, 25)


def test_a_cycle_leaves_every_node_reachable():
    fitted = Vocabulary.fit([pd.Series(9, ["a", "b", "c"])], build(["c"], ("c", "a"), ("a", "b"), ("b", "a")), 1)
    assert fitted.parents.toarray().tolist() == [[0, 0, 0], [0, 0, 0], [1, 1, 0]]
