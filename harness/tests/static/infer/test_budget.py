def test_hitting_the_depth_limit_does_not_spoil_a_later_answer(project):
    chain = "".join(f"def level_{n + 1}():\n    return level_{n}()\n" for n in range(12))
    project.check(
        "class Pool:\n    def take(self, count): ...\ndef level_0():\n    return Pool()\n"
        f"{chain}def far():\n    level_12().take(1)\n    level_9().take(1)\n"
        "def near():\n    level_3().take()  # error: missing-argument\n"
    )
