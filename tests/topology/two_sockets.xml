<!-- A made-up host with every kind of path. GPUs 0 and 1 have an NVLink between them, and GPU 3 has a C2C link. -->
<system version="1">
  <cpu numaid="0" affinity="00000000,0000000f">
    <pci busid="0000:10:00.0" class="0x060400">
      <pci busid="0000:11:00.0" class="0x030200">
        <gpu dev="0" sm="80">
          <nvlink target="0000:15:00.0" count="4" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:12:00.0" class="0x020700">
        <nic>
          <net name="mlx5_1" speed="200000" port="1"/>
        </nic>
      </pci>
      <pci busid="0000:14:00.0" class="0x060400">
        <pci busid="0000:15:00.0" class="0x030200"/>
      </pci>
    </pci>
    <pci busid="0000:20:00.0" class="0x030200"/>
  </cpu>
  <cpu numaid="1" affinity="00000003,00000000">
    <pci busid="0000:80:00.0" class="0x030200">
      <gpu dev="3" sm="90">
        <c2c bw="44712" count="10"/>
      </gpu>
    </pci>
    <pci busid="0000:90:00.0" class="0x020700">
      <nic>
        <net name="mlx5_0" speed="200000" port="1"/>
      </nic>
    </pci>
  </cpu>
</system>
