# Java with Maven: JUnit tests and an install, with plugins from the host's ~/.m2.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_java
  local packaged=/usr/share/maven-repo plugin versions plugins=''
  for plugin in compiler install jar resources surefire; do
    versions=("$packaged/org/apache/maven/plugins/maven-$plugin-plugin"/[0-9]*.[0-9]*)
    plugins+="<plugin><artifactId>maven-$plugin-plugin</artifactId><version>${versions[0]##*/}</version></plugin>"
  done
  put pom.xml <<END
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test.example</groupId><artifactId>app</artifactId><version>1</version>
  <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version><scope>test</scope></dependency>
  </dependencies>
  <build><plugins>$plugins</plugins></build>
</project>
END
  echo 'class Sum { static int of(int a, int b) { return a + b; } }' | put src/main/java/Sum.java
  put src/test/java/SumTest.java <<'END'
public class SumTest {
    @org.junit.Test public void adds() { org.junit.Assert.assertEquals(3, Sum.of(1, 2)); }

    @org.junit.Test public void readsBackATempFile() throws Exception {
        var file = java.nio.file.Files.createTempFile("sum", null);
        org.junit.Assert.assertEquals("3", java.nio.file.Files.readString(java.nio.file.Files.writeString(file, "3")));
    }
}
END
  mkdir -p "$home/.m2"
  cp -rL "$packaged" "$home/.m2/repository"
}

check() {
  inside 'mvn --batch-mode --offline install; grep "Tests run: 2" target/surefire-reports/*.txt'
  [[ ! -e $home/.m2/repository/test ]]
}
