"""A Java runtime and Maven's libraries: the machine's tools if they suit, else conda-forge's."""

import os
import re
import shutil
from pathlib import Path

from fanout_platform.local import conda
from fanout_platform.local.home import cache
from fanout_platform.local.programs import PUBLIC_UMASK, cached, run

SUITABLE = re.compile(r'^JAVA_VERSION="(17|21)\b', re.MULTILINE)
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
PROJECT = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>fanout</groupId><artifactId>jars</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>
  </dependency></dependencies>
</project>
"""


def runtime() -> Path:
    """The directory of a Java 17 or 21, which has bin/java."""
    candidates = [Path(chosen)] if (chosen := os.environ.get("JAVA_HOME")) else []
    if on_path := shutil.which("java"):
        candidates.append(Path(on_path).resolve().parent.parent)
    for candidate in candidates:
        release = candidate / "release"
        if release.is_file() and SUITABLE.search(release.read_text()):
            return candidate
    return conda.install("openjdk", "openjdk 21.*") / "lib" / "jvm"


def jars(group: str, artifact: str, version: str) -> Path:
    """The directory that holds a library and all that it depends on."""

    def fill(directory: Path) -> None:
        (directory / "pom.xml").write_text(PROJECT.format(group, artifact, version))
        maven = shutil.which("mvn") or conda.install("maven", "maven 3.*") / "bin" / "mvn"
        options = ["--batch-mode", "--quiet", "--strict-checksums", "-DincludeScope=runtime"]
        options.append(f"-Dmaven.repo.local={cache() / 'downloads' / 'maven'}")
        run(
            [maven, *options, "-DoutputDirectory=lib", COPY_JARS],
            "install_failed",
            f"{artifact} could not be installed with Maven: {{cause}}. "
            "Check the network and the free disk space, then try again.",
            cwd=directory,
            env=os.environ | {"JAVA_HOME": str(runtime())},
            umask=PUBLIC_UMASK,
        )

    return cached(artifact, [group, artifact, version], fill) / "lib"
