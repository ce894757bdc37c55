# Does one operation on a file, as a confined command. Its arguments are the operation, an absolute path, and the rest.
# It keeps to what the shells and tools of GNU, BSD and BusyBox all have, since a container's image may hold any of them.
operation=$1 file=$2

# Opening a FIFO would wait, and a device may never end.
only_regular() {
    if [ -d "$file" ]; then exit 64; fi
    if [ -e "$file" ] && [ ! -f "$file" ]; then exit 65; fi
}

# `head` comes first for its words: each shell has its own for a file that it can't open. Some `wc` pad their number,
# so it is never quoted.
measure() {
    head -c 1 "$file" >/dev/null && size=$(wc -c <"$file") || exit
}

# All of it is read even on a full disk, so that the next thing to come is the old content.
pass_on() {
    cat || { cat >/dev/null && false; }
}

put_back() {
    [ $operation = edit ] && echo again >&3 && cat >"$file"
    false
}

# A write that fails leaves none of the folders that it made. Past a `..` one could be the user's own.
give_up() {
    status=$?
    case ${folder#"$there"}/ in */../*) exit $status ;; esac
    while [ "$folder" != "$there" ]; do
        [ ! -d "$folder" ] || rmdir "$folder" 2>/dev/null
        folder=${folder%/*}
    done
    exit $status
}

case $operation in
read)
    unit=$3 first=$4 most=$5 largest=$6
    only_regular
    measure
    echo $size
    if [ -n "$largest" ] && [ $size -gt "$largest" ]; then exit 0; fi
    # `tail` fails to seek that far.
    if [ "$first" -gt $size ]; then exit 0; fi
    tail "$unit" "+$first" "$file" | head -c "$most"
    ;;
list)
    left=$3
    if [ -e "$file" ] && [ ! -d "$file" ]; then exit 66; fi
    # A pattern would only match nothing in a folder that can't be read.
    ls -d "$file/." >/dev/null && cd -P "$file" && true <. || exit
    for name in .* *; do
        case $name in
        . | ..) continue ;;
        '*' | '.*') [ -e "./$name" ] || [ -L "./$name" ] || continue ;;
        esac
        if [ -d "./$name" ]; then kind=d; elif [ -f "./$name" ]; then kind=f; else kind=o; fi
        if [ -L "./$name" ]; then link=l; else link=-; fi
        printf '%s%s%s\000' $kind $link "$name"
        left=$((left - 1))
        if [ $left = 0 ]; then break; fi
    done
    ;;
edit | write)
    folder=$3 most=$4 is_guarded=$5
    read -r mark || exit
    only_regular
    if [ $operation = edit ] || [ -e "$file" ]; then
        echo old && head -c "$most" "$file" && printf %s "$mark" || exit
    else
        echo new
    fi
    read -r length || exit 0
    there=$folder
    while [ -n "$there" ] && [ ! -d "$there" ]; do there=${there%/*}; done
    [ -d "$folder" ] || mkdir -p "$folder" || give_up
    if [ -n "$is_guarded" ]; then
        # Its content is judged when it is closed, and only `cp` hears of a refusal. No process can foresee this name.
        stage=${TMPDIR:-/tmp}/.sandpen-$mark
        trap 'rm -f "$stage"' EXIT
        head -c "$length" | cat >"$stage" && cp "$stage" "$file"
    else
        # Not by way of a temp file, which a process that lacks this one's grants could read or swap.
        { head -c "$length" | pass_on || put_back; } 3>&1 >"$file"
    fi || give_up
    ;;
esac
