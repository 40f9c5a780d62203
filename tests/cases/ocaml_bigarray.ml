(* A Bigarray's data comes from malloc, and counts once, under the OCaml line that asked for it. *)
(* build: cp {src} . && ocamlc -g ocaml_bigarray.ml -o {out} *)
(* build: cp {src} . && ocamlopt -g ocaml_bigarray.ml -o {out} *)
(* only: gate *)
(* stack: caml_ba_alloc Stdlib.Bigarray.Array1.create Ocaml_bigarray.kept *)
let make size = Bigarray.(Array1.create char c_layout size)

(* Its description takes seven words of the heap. *)
let kept = Bigarray.(Array1.create char c_layout 1_000_000) (* here: inuse_objects=2 inuse_space=1000056 *)

let () =
  ignore (Sys.opaque_identity (make 500_000));
  Gc.full_major ();
  assert (Bigarray.Array1.dim kept = 1_000_000)
(* expect: caml_ba_alloc alloc_space=1500000..1600000 inuse_space=1000000..1100000 *)
