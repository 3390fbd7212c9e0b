from manual import examples_in


def test_the_examples_on_copying_run_from_top_to_bottom(run_python):
    examples = examples_in("copying.md")
    assert len(examples) > 1
    assert run_python("\n".join(examples)).stderr == ""
