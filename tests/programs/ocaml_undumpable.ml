(* Allocates for each line that it reads. Unless the line is empty, it is not dumpable meanwhile. *)
(* build: cp {src} . && ocamlopt -g ocaml_undumpable.ml -o {out} *)
external prctl : (int[@untagged]) -> (int[@untagged]) -> (int[@untagged]) = "native_only" "prctl" [@@noalloc]

let set_dumpable flag = ignore (prctl 4 flag)

let () =
  print_endline "up";
  while true do
    set_dumpable (if read_line () = "" then 1 else 0);
    for i = 1 to 100 do ignore (Sys.opaque_identity (i, i)) done;
    set_dumpable 1;
    print_endline "ok"
  done
