(* Works on command, and answers each with one line. *)
(* build: cp {src} . && ocamlc -g ocaml_puppet.ml -o {out}.byte *)
(* build: cp {src} . && ocamlopt -g ocaml_puppet.ml -o {out}.opt *)
(* build: cp {src} . && ocamlc -g -custom ocaml_puppet.ml -o {out}.custom *)
(* build: cp {src} . && ocamlc ocaml_puppet.ml -o {out}-plain.byte *)
(* build: cp {src} . && ocamlopt ocaml_puppet.ml -o {out}-plain.opt *)
let kept = ref []
let[@inline never] keep value = kept := Obj.repr value :: !kept

let[@inline never] make_tuple i = (i, i, i)
let[@inline never] make_closure i = let add x = x + i in Sys.opaque_identity add
let[@inline never] make_string _ = Bytes.create 20
let[@inline never] make_floats _ = Array.create_float 5
let[@inline never] make_option i = Some i
let[@inline never] make_wide i = (i, i, i, i, i, i, i, i, i)

(* One turn takes 256 bytes, which divides the minor heap: the worst case for sampling at its limit. *)
let periodic turns =
  for i = 1 to turns do
    ignore (Sys.opaque_identity (make_tuple i));
    ignore (Sys.opaque_identity (make_option i));
    ignore (Sys.opaque_identity (make_wide i));
    ignore (Sys.opaque_identity (make_string i));
    ignore (Sys.opaque_identity (make_floats i));
    ignore (Sys.opaque_identity (make_option i));
    ignore (Sys.opaque_identity (Obj.repr (make_closure i)))
  done

let answer = function
  | [ "kinds"; count ] ->
      for i = 1 to int_of_string count do
        keep (make_tuple i);
        keep (make_closure i);
        keep (make_string i);
        keep (make_floats i)
      done;
      "ok"
  | [ "periodic"; turns ] -> periodic (int_of_string turns); "done"
  | [ "drop" ] -> kept := []; "ok"
  | [ "compact" ] -> Gc.compact (); "ok"
  | [ "live" ] -> Gc.full_major (); string_of_int ((Gc.stat ()).live_words * 8)
  | _ -> failwith "unknown command"

let () =
  print_endline "up";
  try while true do print_endline (answer (String.split_on_char ' ' (read_line ()))) done
  with End_of_file -> ()
