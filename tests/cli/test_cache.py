"""`convtune cache`, and a read-only cache under the writable one."""

from driver import FORWARD, GEMM, CommandTest


class Cache(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.plant("")
        self.tuned = self.rows("tune", FORWARD, GEMM)

    def files(self) -> dict[str, bytes]:
        paths = (self.folder / "cache").rglob("*")
        return {str(path): path.read_bytes() for path in paths if path.is_file()}

    def test_list(self) -> None:
        listed = self.rows("cache", "list")
        for key in ["problem", "algorithm"]:
            self.assertEqual([row[key] for row in listed], [row[key] for row in self.tuned])
        self.assertRegex(self.call("cache", "list")[0], r"gemm m=8 .* cpu\.safe [^$]*2 problems")

    def test_export_and_import_merge(self) -> None:
        self.assertEqual(self.column("done", "cache", "export", "moved.txt"), [2])
        self.call("tune", "gemm m=9 n=9 k=9", "--cache=other")
        counts = self.rows("cache", "import", "moved.txt", "moved.txt", "--cache=other")
        self.assertEqual([(row["done"], row["skipped"]) for row in counts], [(2, 0), (0, 2)])
        sources = self.column("source", "tune", FORWARD, GEMM, "gemm m=9 n=9 k=9", "--cache=other")
        self.assertEqual(sources, ["cached"] * 3)

    def test_records_go_through_a_pipe(self) -> None:
        records, _ = self.call("cache", "export", "-")
        (counts,) = self.rows("cache", "import", "-", "--cache=other", text=records)
        self.assertEqual((counts["done"], counts["damaged"]), (2, 0))

    def test_a_base_cache_answers_and_is_never_written(self) -> None:
        before = self.files()
        layers = ("--cache=top", "--base-cache=cache")
        sources = self.column("source", "tune", GEMM, "gemm m=9 n=9 k=9", *layers)
        self.assertEqual(sources, ["cached", "measured"])
        self.assertEqual(self.column("read_only", "cache", "list", *layers), [True, True, False])
        self.call("cache", "clear", *layers)
        self.assertEqual(self.files(), before)

    def test_prune_removes_damage_and_age(self) -> None:
        with open(min(self.files()), "r+b") as record:
            record.truncate(40)
        self.call("cache", "prune", "--older-than", "1h")
        self.assertEqual(len(self.files()), 1)
        self.call("cache", "prune", "--older-than", "0")
        self.assertEqual(self.files(), {})

    def test_clear_leaves_strangers_alone(self) -> None:
        self.write("cache/thesis.txt", "mine")
        self.assertIn("removed 2 records", self.call("cache", "clear")[0])
        self.assertEqual(list(self.files().values()), [b"mine"])

    def test_bad_usage_changes_nothing(self) -> None:
        before = self.files()
        self.assert_refused("list, export", "cache")
        self.assert_refused("one FILE", "cache", "export")
        self.assert_refused("--cache DIR", "cache", "clear", "elsewhere")
        self.assert_refused("prune", "cache", "clear", "--older-than", "1h")
        self.assert_refused("absent.txt", "cache", "import", "absent.txt")
        self.assert_refused("job.txt", "cache", "import", self.write("job.txt", GEMM))
        self.assert_refused("no/such", "cache", "export", "no/such/file", status=1)
        self.assertEqual(self.files(), before)
