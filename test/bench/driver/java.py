"""Builds the small Java programs that the benchmarks and the interop suite run."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from driver.host import heap_mib
from processes.process import RunError


@dataclass(frozen=True)
class JavaProject:
    """A folder with a pom.xml. Maven only resolves its jars; javac compiles it into `output`."""

    folder: Path
    output: Path
    borrowed_sources: tuple[Path, ...] = ()

    def build(self) -> None:
        """Fails on any lint."""
        classes, listing = self.output / "classes", self.output / "classpath"
        classes.mkdir(parents=True, exist_ok=True)
        pom = self.folder / "pom.xml"
        if not listing.exists() or listing.stat().st_mtime < pom.stat().st_mtime:
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath"
            target = [f"-Dmdep.outputFile={listing}", "-Dmdep.regenerateFile=true"]
            maven: list[str | Path] = ["mvn", "--batch-mode", "--quiet", "-f", pom, goal, *target]
            subprocess.run(maven, stdout=sys.stderr, check=True)
        sources = [*sorted(self.folder.glob("src/main/java/**/*.java")), *self.borrowed_sources]
        # Some of the jars name optional jars in their manifests, which the path check would report.
        checks = ["-Xlint:all,-path", "-Werror", "-proc:none"]
        subprocess.run(["javac", *checks, "-cp", self.jars(), "-d", classes, *sources], check=True)

    def jars(self) -> str:
        return (self.output / "classpath").read_text()

    def version_of(self, artifact: str) -> str:
        """With that of the JVM that runs it."""
        version = re.search(rf"{artifact}-([\d.]+)\.jar", self.jars())
        if version is None:
            raise RunError(f"{self.output} names no {artifact}. Delete it and run again.")
        java = subprocess.check_output(["java", "--version"], text=True)
        return f"{version[1]} on {' '.join(java.split()[:2])}"

    def classpath(self) -> str:
        own = (self.output / "classes", self.folder / "src/main/resources")
        return os.pathsep.join([*map(str, own), self.jars()])

    def command(
        self, main: str, home: Path, memory_share: float, reserve: bool, options: Sequence[str] = ()
    ) -> list[str]:
        """A JVM tuned for throughput, which keeps its files in `home`."""
        heap = f"{heap_mib(memory_share)}m"
        return [
            "java",
            f"-Xmx{heap}",
            *([f"-Xms{heap}", "-XX:+AlwaysPreTouch"] if reserve else ["-Xms32m"]),
            "-XX:+UseParallelGC",
            "-XX:-UsePerfData",
            *(f"-D{name}={home}" for name in ("user.home", "java.io.tmpdir")),
            *options,
            "-cp",
            self.classpath(),
            main,
        ]
