# Sourced by the other scripts: finds or installs what the tests need, and puts it on the PATH.
# What it installs without root goes under $FANFOLD_TOOLS.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=${FANFOLD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/fanfold-tools}
export PATH="$tools/python/bin:$PATH:/usr/sbin:$tools/minio/bin:$tools/azurite/node_modules/.bin"
export PYTHONPATH="$PWD/scripts" FANFOLD_JARS="$tools/jars"

have() { command -v "$1" >/dev/null; }

missing() {
  echo "error: $1 is missing, and cannot be installed from here" >&2
  echo "  help: $2" >&2
  exit 1
}

install_from_debian() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo -n)
  echo "Installing $1" >&2
  have apt-get && "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null ||
    missing "$1" "install it, as in \`sudo apt-get install $1\`"
}

need_venv() {
  [ -x "$tools/python/bin/pip" ] && return
  have python3 || install_from_debian python3
  python3 -c 'import ensurepip' 2>/dev/null || install_from_debian python3-venv
  python3 -m venv "$tools/python"
}

need_python() {
  cmp -s scripts/requirements.txt "$tools/python/requirements.txt" && return
  need_venv
  echo "Installing the Python packages in scripts/requirements.txt" >&2
  "$tools/python/bin/pip" install --quiet -r scripts/requirements.txt
  cp scripts/requirements.txt "$tools/python/requirements.txt"
}

need_maturin() {
  have maturin && python -c 'import ziglang' 2>/dev/null && return
  need_venv
  echo "Installing maturin" >&2
  "$tools/python/bin/pip" install --quiet 'maturin[zig]>=1.9.4,<2'
}

need_browser() {
  have chromium || have chromium-browser || have google-chrome || install_from_debian chromium --no-install-recommends
}

need_java() {
  have java || install_from_debian default-jre-headless --no-install-recommends
}

# Takes a folder's name, and Maven coordinates as GROUP:ARTIFACT:VERSION.
need_jars() {
  local folder=$FANFOLD_JARS/$1 coordinates dependencies=
  shift
  [ "$(cat "$folder/coordinates" 2>/dev/null)" = "$*" ] && return
  have mvn || install_from_debian maven --no-install-recommends
  echo "Installing $*" >&2
  for coordinates; do
    IFS=: read -r group artifact version <<<"$coordinates"
    dependencies+="<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
  done
  rm -rf "$folder" && mkdir -p "$folder"
  echo "<project><modelVersion>4.0.0</modelVersion><groupId>lab</groupId><artifactId>lab</artifactId><version>1</version>
    <dependencies>$dependencies</dependencies></project>" >"$folder/pom.xml"
  mvn --quiet --batch-mode --file "$folder/pom.xml" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=.
  echo "$*" >"$folder/coordinates"
}

need_minio() {
  have minio && return
  for conda in micromamba mamba conda; do
    have "$conda" || continue
    echo "Installing MinIO" >&2
    "$conda" create --yes --quiet --prefix "$tools/minio" --channel conda-forge minio-server >/dev/null && return
  done
  missing MinIO "put \`minio\` on the PATH, or \`micromamba\` so that conda-forge's minio-server can be installed"
}

need_azurite() {
  have azurite-blob && return
  have npm || install_from_debian npm --no-install-recommends
  echo "Installing Azurite" >&2
  npm install --silent --no-fund --no-audit --prefix "$tools/azurite" azurite@3.35.0 ||
    missing Azurite "install it, as in \`npm install --global azurite\`"
}

need_servers() {
  need_python
  have openssl || install_from_debian openssl
  python -c 'import lab.servers as s; exit(s.postgres_programs() is None)' || install_from_debian postgresql
  have pgbouncer || install_from_debian pgbouncer
  have mariadbd || install_from_debian mariadb-server
  have nats-server || install_from_debian nats-server
  need_minio
  need_azurite
  need_java
  need_jars kafka org.apache.kafka:{kafka_2.13,kafka-tools}:4.4.0
  need_jars cassandra org.apache.cassandra:cassandra-all:5.0.9
}

target_folder() {
  cargo metadata --format-version 1 --no-deps | python -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])'
}
