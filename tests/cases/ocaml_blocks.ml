(* Every way to make a block. Sizes are worked out by hand, and the program checks them with
   Obj.reachable_words. *)
(* build: cp {src} . && ocamlc -g -custom ocaml_blocks.ml -o {out} *)
(* build: cp {src} . && ocamlopt -g ocaml_blocks.ml -o {out} && strip {out} *)
(* build: cp {src} . && ocamlopt -g -compact ocaml_blocks.ml -o {out} *)
(* allocator: ocaml *)
(* only: auto *)
(* stack: Stdlib.Hashtbl.add Ocaml_blocks.fill Ocaml_blocks *)
let count = 1000
let slots () = Array.make count (Obj.repr 0)
let bytes_in value = Obj.reachable_words (Obj.repr value) * 8

let[@inline never] keep each make =
  let kept = slots () in
  for i = 0 to count - 1 do kept.(i) <- Obj.repr (make i) done;
  assert (bytes_in kept = (count + 1) * 8 + count * each);
  kept

(* The native compiler takes these two from the minor heap at once. *)
let combined = keep 56 (fun i ->
    let inner = (i, i, i) in (* here: alloc_objects=1000 inuse_space=32000 *)
    (inner, i)) (* here: alloc_objects=1000 inuse_space=24000 *)

let strings = keep 112 (fun _ -> Bytes.create 100) (* here: inuse_objects=1000 inuse_space=112000 *)
let floats = keep 88 (fun _ -> Array.make 10 1.5) (* here: inuse_objects=1000 inuse_space=88000 *)
let large = keep 2408 (fun i -> Array.make 300 i) (* here: inuse_objects=1000 inuse_space=2408000 *)

let short_list = Marshal.to_string [ 1; 2; 3 ] []
let long_list = Marshal.to_string (List.init 20_000 Fun.id) []
let young = keep 72 (fun _ ->
    let list = Marshal.from_string short_list 0 in (* here: inuse_objects=3000 inuse_space=72000 *)
    assert (list <> []);
    list)
let old : int list = Marshal.from_string long_list 0 (* here: inuse_objects=20000 inuse_space=480000 *)

let table = Hashtbl.create 4096
let[@inline never] fill () =
  for i = 1 to count do Hashtbl.add table i i done (* here: inuse_objects=1000 inuse_space=32000 *)

let[@inline never] after_a_handler i =
  try if i < 0 then raise Exit else Some i (* here: inuse_objects=1000 inuse_space=16000 *)
  with Exit -> None
let options = keep 16 after_a_handler

let () =
  fill ();
  Gc.compact ();
  assert (bytes_in old = 480_000);
  ignore (Sys.opaque_identity (combined, strings, floats, large, young, table, options))
